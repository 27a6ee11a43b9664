// Go's times and durations, between the servers' form and JSON. A time is a version byte, seconds since year 1,
// nanoseconds and a zone.
import { formatDuration } from "../../codec/duration.js";
import { type Reader, refuse, text } from "../../input/shape.js";
import type { GoTime } from "../../rpc/types.js";

const SECONDS_BEFORE_1970 = 62_135_596_800;
const UTC = -1;
const RFC_3339 = /^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:\d\d)$/;

export function durationJson(nanoseconds: unknown): string {
  return formatDuration(Number(nanoseconds ?? 0) / 1e6);
}

/** RFC 3339, in UTC. */
export function timeJson(time: unknown): string | undefined {
  if (!Buffer.isBuffer(time)) return undefined;
  const seconds = Number(time.readBigInt64BE(1)) - SECONDS_BEFORE_1970;
  const fraction = `.${String(time.readInt32BE(9)).padStart(9, "0")}`.replace(/\.?0*$/, "");
  return new Date(seconds * 1000).toISOString().replace(".000", fraction);
}

/** Exact to the nanosecond, because the servers refuse an update that moves a token's expiry. */
export const goTime: Reader<GoTime> = (value, at) => {
  const [, whole, fraction = "", zone] = RFC_3339.exec(text(value, at)) ?? [];
  const ms = Date.parse(`${whole}${zone}`);
  if (Number.isNaN(ms)) refuse(at, 'expected a time such as "2030-01-02T15:04:05Z"');
  const time = Buffer.alloc(15);
  time.writeUInt8(1);
  time.writeBigInt64BE(BigInt(ms / 1000 + SECONDS_BEFORE_1970), 1);
  time.writeInt32BE(Number(fraction.padEnd(9, "0").slice(0, 9)), 9);
  time.writeInt16BE(UTC, 13);
  return time;
};
