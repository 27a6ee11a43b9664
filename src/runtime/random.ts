/** Uniform in [0, 1), like `Math.random`. Passed in so that a simulation replays from its seed. */
export type Random = () => number;

export function randomInt(random: Random, below: number): number {
  return Math.floor(random() * below);
}

/** Shuffles in place. */
export function shuffle<T>(random: Random, items: T[]): T[] {
  for (let last = items.length - 1; last > 0; last--) {
    const other = randomInt(random, last + 1);
    [items[last], items[other]] = [items[other]!, items[last]!];
  }
  return items;
}

/** Doubles from `firstMs` to `maxMs`, less up to half, so that agents that failed together retry apart. */
export function backoffMs(random: Random, failures: number, firstMs: number, maxMs: number): number {
  const ceiling = Math.min(maxMs, firstMs * 2 ** Math.max(0, failures - 1));
  return ceiling * (0.5 + random() / 2);
}
