import { TsagentError } from "../runtime/errors.js";

const UNIT_MS: Record<string, number> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  μs: 1e-3,
  ms: 1,
  s: 1e3,
  m: 6e4,
  h: 3.6e6,
};
// Escaped, because one such letter in a pattern makes V8 hold the whole bundle at two bytes a character.
const TERM = /(\d+(?:\.\d*)?|\.\d+)(ns|us|\u00b5s|\u03bcs|ms|s|m|h)/y;
/** Go holds a duration as signed 64-bit nanoseconds. */
const MAX_MS = 2 ** 63 / 1e6;

/** Milliseconds in a Go duration such as "1m30s". */
export function parseDuration(text: string): number {
  const refuse = (why: string): TsagentError =>
    new TsagentError("INVALID_ARGUMENT", `invalid duration ${JSON.stringify(text)}: ${why}`);
  const terms = text.replace(/^[+-]/, "");
  if (terms === "0") return 0;
  let totalMs = 0;
  TERM.lastIndex = 0;
  do {
    const term = TERM.exec(terms);
    if (!term) throw refuse('write a number and a unit (ms, s, m or h), such as "10s" or "1m30s"');
    totalMs += Number(term[1]) * UNIT_MS[term[2]!]!;
  } while (TERM.lastIndex < terms.length);
  if (totalMs >= MAX_MS) throw refuse("it is longer than 292 years");
  return text.startsWith("-") ? -totalMs : totalMs;
}

/** As Go prints it: "1m30s", "1.5s", "250ms". */
export function formatDuration(ms: number): string {
  if (ms < 0) return `-${formatDuration(-ms)}`;
  const trim = (value: number): number => Number(value.toFixed(9));
  if (ms === 0) return "0s";
  if (ms < 1e-3) return `${trim(ms * 1e6)}ns`;
  if (ms < 1) return `${trim(ms * 1e3)}µs`;
  if (ms < 1e3) return `${trim(ms)}ms`;
  const hours = Math.floor(ms / 3.6e6);
  const minutes = Math.floor(ms / 6e4) % 60;
  return `${hours > 0 ? `${hours}h` : ""}${ms >= 6e4 ? `${minutes}m` : ""}${trim((ms % 6e4) / 1e3)}s`;
}

export function toNanoseconds(ms: number): bigint {
  return BigInt(Math.round(ms * 1e6));
}
