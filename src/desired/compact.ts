/** An array that was grown keeps room for 16 more items. For one that is kept per Service, that is most of its size. */
export function compact<Item>(items: readonly Item[]): Item[] {
  return items.slice();
}
