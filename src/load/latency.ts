import type { Histogram } from "hdr-histogram-js";
import { build, decodeFromCompressedBase64, encodeIntoCompressedBase64 } from "./histogram.lazy.js";

/** Milliseconds, or null where there is no sample. */
export interface Percentiles {
  samples: number;
  p50: number | null;
  p99: number | null;
  max: number | null;
}

/** A histogram of microseconds in HdrHistogram's own text form, which can be sent to another generator and added up. */
export type EncodedLatency = string;

const newHistogram = (): Histogram => build({ numberOfSignificantValueDigits: 3 });

/** Durations, to three significant figures, in memory that does not grow with their number. */
export class Latency {
  readonly #windows = { run: newHistogram(), step: newHistogram(), sample: newHistogram() };

  record(ms: number): void {
    const microseconds = Math.max(1, Math.round(ms * 1000));
    for (const histogram of Object.values(this.#windows)) histogram.recordValue(microseconds);
  }

  /** What has been recorded since that window was last taken. */
  take(window: "run" | "step" | "sample"): EncodedLatency {
    const histogram = this.#windows[window];
    const encoded = histogram.totalCount > 0 ? encodeIntoCompressedBase64(histogram) : "";
    histogram.reset();
    return encoded;
  }
}

/** Percentiles cannot be averaged, so the histograms are added up first. */
export function mergeLatencies(parts: EncodedLatency[]): Percentiles {
  const sum = newHistogram();
  for (const part of parts) if (part) sum.add(decodeFromCompressedBase64(part));
  return percentilesOf(sum);
}

function percentilesOf(histogram: Histogram): Percentiles {
  const samples = histogram.totalCount;
  const at = (percent: number): number | null =>
    samples === 0 ? null : Number((histogram.getValueAtPercentile(percent) / 1000).toPrecision(3));
  return { samples, p50: at(50), p99: at(99), max: at(100) };
}
