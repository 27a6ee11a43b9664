/** The layers of a datagram inside its envelope: checksum, compression and compound. */
import { crc32 } from "../../codec/crc32.js";
import { TsagentError } from "../../runtime/errors.js";
import { MAX_INFLATED_PACKET_BYTES, MAX_PACKET_MESSAGES, MAX_WRAPPER_DEPTH } from "../limits.js";
import { PLAIN_CODEC } from "./codec.js";
import { atOnce } from "./lzw.js";
import { malformed } from "./message-set.js";
import {
  CHECKSUMMED,
  COMPOUND,
  compress,
  COMPRESS_ABOVE_BYTES,
  COMPRESSED,
  decompress,
  type Message,
  messages,
  USER,
} from "./messages.js";

export const COMPOUND_HEAD_BYTES = 2;
export const COMPOUND_PART_BYTES = 2;
export const MAX_COMPOUND_PARTS = 255;
export const CHECKSUM_HEAD_BYTES = 5;

export function compound(parts: readonly Buffer[]): Buffer {
  if (parts.length === 1) return parts[0]!;
  const head = Buffer.allocUnsafe(COMPOUND_HEAD_BYTES + COMPOUND_PART_BYTES * parts.length);
  head[0] = COMPOUND;
  head[1] = parts.length;
  parts.forEach((part, at) =>
    head.writeUInt16BE(part.length, COMPOUND_HEAD_BYTES + COMPOUND_PART_BYTES * at),
  );
  return Buffer.concat([head, ...parts]);
}

export function compressIfSmaller(body: Buffer): Buffer {
  if (body.length <= COMPRESS_ABOVE_BYTES) return body;
  const compressed = atOnce(compress(body));
  return compressed.length < body.length ? compressed : body;
}

export function addChecksum(body: Buffer): Buffer {
  const head = Buffer.allocUnsafe(CHECKSUM_HEAD_BYTES);
  head[0] = CHECKSUMMED;
  head.writeUInt32BE(crc32(body), 1);
  return Buffer.concat([head, body]);
}

/** A message that does not decode goes to `onBadMessage` and spares its neighbours. A bad wrapper throws. */
export function unpackPacket(
  plain: Buffer,
  onBadMessage: (error: unknown) => void,
  codec = PLAIN_CODEC,
): Message[] {
  const parts: Buffer[] = [];
  let inflatableBytes = MAX_INFLATED_PACKET_BYTES;
  let partsLeft = MAX_PACKET_MESSAGES;

  const unwrap = (bytes: Buffer, depth: number): void => {
    partsLeft--;
    if (depth > MAX_WRAPPER_DEPTH || partsLeft < 0) {
      throw new TsagentError("LIMIT_EXCEEDED", "a packet has too many parts, or nests them too deeply");
    }
    if (bytes[0] === COMPOUND) {
      for (const part of splitCompound(bytes)) unwrap(part, depth + 1);
    } else if (bytes[0] === COMPRESSED) {
      const inflated = atOnce(decompress(bytes, inflatableBytes));
      inflatableBytes -= inflated.length;
      unwrap(inflated, depth + 1);
    } else {
      parts.push(bytes);
    }
  };
  unwrap(removeChecksum(plain), 0);

  const decoded: Message[] = [];
  for (const part of parts) {
    try {
      decoded.push(
        part[0] === USER ? { kind: "user", payload: part.subarray(1) } : messages.decode(part, codec.decode),
      );
    } catch (error) {
      onBadMessage(error);
    }
  }
  return decoded;
}

function removeChecksum(plain: Buffer): Buffer {
  if (plain[0] !== CHECKSUMMED) return plain;
  const body = plain.subarray(CHECKSUM_HEAD_BYTES);
  if (body.length === 0 || plain.readUInt32BE(1) !== crc32(body)) throw malformed("the checksum is wrong");
  return body;
}

/** If the packet was cut short, its whole parts still count. */
function splitCompound(bytes: Buffer): Buffer[] {
  const count = bytes[1] ?? 0;
  let start = COMPOUND_HEAD_BYTES + COMPOUND_PART_BYTES * count;
  if (start > bytes.length) throw malformed("a compound's lengths are cut short");
  const parts: Buffer[] = [];
  for (let at = 0; at < count; at++) {
    const end = start + bytes.readUInt16BE(COMPOUND_HEAD_BYTES + COMPOUND_PART_BYTES * at);
    if (end > bytes.length) break;
    parts.push(bytes.subarray(start, end));
    start = end;
  }
  return parts;
}
