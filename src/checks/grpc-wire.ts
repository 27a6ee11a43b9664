import { TsagentError } from "../runtime/errors.js";

/** The two messages of grpc.health.v1, each of one field, behind gRPC's five-byte prefix. */
const PREFIX_BYTES = 5;
const SERVICE_FIELD = (1 << 3) | 2;
const STATUS_FIELD = 1 << 3;
const SERVING_STATUSES = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"];

export function encodeHealthRequest(service: string): Buffer {
  const name = Buffer.from(service);
  const field = name.length === 0 ? [] : [SERVICE_FIELD, ...varint(name.length)];
  const frame = Buffer.concat([Buffer.alloc(PREFIX_BYTES), Buffer.from(field), name]);
  frame.writeUInt32BE(frame.length - PREFIX_BYTES, 1);
  return frame;
}

/** The name of the serving status. Unknown fields are skipped, as protobuf requires. */
export function decodeHealthResponse(frame: Buffer): string {
  const malformed = (): TsagentError =>
    new TsagentError("MALFORMED", "the reply is not a HealthCheckResponse");
  if (frame.length < PREFIX_BYTES || frame[0] !== 0 || frame.readUInt32BE(1) !== frame.length - PREFIX_BYTES)
    throw malformed();

  let at = PREFIX_BYTES;
  const readVarint = (): number => {
    for (let value = 0, shift = 0; at < frame.length && shift < 70; shift += 7) {
      const byte = frame[at++]!;
      value += (byte & 0x7f) * 2 ** shift;
      if (byte < 0x80) return value;
    }
    throw malformed();
  };
  const bytesToSkip = (wireType: number): number => {
    if (wireType === 1) return 8;
    if (wireType === 2) return readVarint();
    if (wireType === 5) return 4;
    throw malformed();
  };

  let status = 0;
  while (at < frame.length) {
    const key = readVarint();
    if (key === STATUS_FIELD) status = readVarint();
    else if (key % 8 === 0) readVarint();
    else at = bytesToSkip(key % 8) + at;
  }
  if (at > frame.length) throw malformed();
  return SERVING_STATUSES[status] ?? String(status);
}

function varint(value: number): number[] {
  return value < 0x80 ? [value] : [(value & 0x7f) | 0x80, ...varint(value >>> 7)];
}
