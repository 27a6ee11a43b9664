/** The upper bounds of the buckets. One more bucket takes the rest. */
export const LATENCY_BOUNDS_MS = [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 60_000];

/** A histogram, as plain data so that it can pass between threads. */
export interface Latencies {
  /** For each bucket alone. */
  counts: number[];
  sumMs: number;
}

export function noLatencies(): Latencies {
  return { counts: new Array<number>(LATENCY_BOUNDS_MS.length + 1).fill(0), sumMs: 0 };
}

export function addLatency(latencies: Latencies, ms: number): void {
  const bucket = LATENCY_BOUNDS_MS.findIndex((bound) => ms <= bound);
  latencies.counts[bucket === -1 ? LATENCY_BOUNDS_MS.length : bucket]!++;
  latencies.sumMs += ms;
}
