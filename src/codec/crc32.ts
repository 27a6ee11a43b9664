// Loading node:zlib for its crc32 would cost more memory than this table.
// Its four quarters hold the remainder of each byte followed by 0 to 3 zero bytes, so that a step can take four.
const TABLE = new Int32Array(4 * 256);
for (let byte = 0; byte < 256; byte++) {
  let remainder = byte;
  for (let bit = 0; bit < 8; bit++) remainder = (remainder >>> 1) ^ (remainder & 1 ? 0xedb88320 : 0);
  TABLE[byte] = remainder;
}
for (let at = 0; at < 3 * 256; at++) TABLE[at + 256] = TABLE[TABLE[at]! & 0xff]! ^ (TABLE[at]! >>> 8);

export function crc32(bytes: Uint8Array): number {
  const { length } = bytes;
  let crc = -1;
  let at = 0;
  for (; at + 4 <= length; at += 4) {
    crc =
      TABLE[768 + ((crc ^ bytes[at]!) & 0xff)]! ^
      TABLE[512 + (((crc >>> 8) ^ bytes[at + 1]!) & 0xff)]! ^
      TABLE[256 + (((crc >>> 16) ^ bytes[at + 2]!) & 0xff)]! ^
      TABLE[(crc >>> 24) ^ bytes[at + 3]!]!;
  }
  for (; at < length; at++) crc = TABLE[(crc ^ bytes[at]!) & 0xff]! ^ (crc >>> 8);
  return ~crc >>> 0;
}
