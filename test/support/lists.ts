// tap's `match` and `has` ignore the entries past the end of an expected list. `matchOnly` does not, but it also wants
// every field of every entry.
import type { Test } from "tap";

/** Like `t.match`, except that every list in `found` must end where its pattern does. */
export function matchWholeLists(t: Test, found: unknown, pattern: object, message = "should match pattern"): void {
  t.match(found, pattern, message);
  t.strictSame(extraEntries(found, pattern), [], "no list has an extra entry");
}

export function extraEntries(found: unknown, pattern: unknown): unknown[] {
  if (!isObject(found) || !isObject(pattern)) return [];
  const own: unknown[] = Array.isArray(found) && Array.isArray(pattern) ? found.slice(pattern.length) : [];
  return [...own, ...Object.entries(pattern).flatMap(([key, inner]) => extraEntries(found[key], inner))];
}

const isObject = (value: unknown): value is Record<string, unknown> => typeof value === "object" && value !== null;
