/** Milliseconds, or null where there is no sample. */
export interface Percentiles {
  samples: number;
  p50: number | null;
  p99: number | null;
  max: number | null;
}

/** Durations, to three significant figures, in memory that does not grow with their number. */
export class Latency {
  readonly #whole = process.getBuiltinModule("node:perf_hooks").createHistogram();
  readonly #recent = process.getBuiltinModule("node:perf_hooks").createHistogram();

  record(ms: number): void {
    const microseconds = Math.max(1, Math.round(ms * 1000));
    this.#whole.record(microseconds);
    this.#recent.record(microseconds);
  }

  overall(): Percentiles {
    return percentilesOf(this.#whole);
  }

  /** Since the last call. */
  takeRecent(): Percentiles {
    const recent = percentilesOf(this.#recent);
    this.#recent.reset();
    return recent;
  }
}

function percentilesOf(histogram: { count: number; percentile(at: number): number }): Percentiles {
  const samples = histogram.count;
  const at = (percent: number): number | null =>
    samples === 0 ? null : Number((histogram.percentile(percent) / 1000).toPrecision(3));
  return { samples, p50: at(50), p99: at(99), max: at(100) };
}
