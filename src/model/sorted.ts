// Lists that are sorted by key, with each key once, as real servers are kept.

interface Keyed {
  readonly key: string;
}

export function byKey(a: Keyed, b: Keyed): number {
  return a.key < b.key ? -1 : Number(a.key > b.key);
}

export function findSorted<Item extends Keyed>(items: readonly Item[], key: string): Item | undefined {
  const item = items[positionOf(items, key)];
  return item?.key === key ? item : undefined;
}

/** Puts each item in the place of its key, or takes the key out. Only the changes are compared with anything. */
export function withChanges<Item extends Keyed>(
  items: readonly Item[],
  changes: ReadonlyMap<string, Item | undefined>,
): Item[] {
  // Growing a list of thousands by `push` would take longer than all the rest.
  const changed = new Array<Item>(items.length + changes.size);
  let [next, count] = [0, 0];
  const copyUpTo = (end: number): void => {
    while (next < end) changed[count++] = items[next++] as Item;
  };
  for (const key of [...changes.keys()].sort()) {
    copyUpTo(positionOf(items, key, next));
    if (items[next]?.key === key) next++;
    const item = changes.get(key);
    if (item) changed[count++] = item;
  }
  copyUpTo(items.length);
  changed.length = count;
  return changed;
}

/** Of the first item whose key is not lower. */
function positionOf(items: readonly Keyed[], key: string, low = 0): number {
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((items[middle] as Keyed).key < key) low = middle + 1;
    else high = middle;
  }
  return low;
}
