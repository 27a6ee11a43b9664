/**
 * `{ ...base, ...more }`, for code that runs on every request or probe. In Node 20 a literal that opens with a spread
 * and then gains a field makes a new hidden class each time, which is slow and fills the old heap.
 * Not for objects whose keys users choose: a `__proto__` key would be lost.
 */
export function merge<Base extends object, More extends object>(
  base: Base,
  more: More | undefined,
): Omit<Base, keyof More> & More {
  return Object.assign({}, base, more);
}
