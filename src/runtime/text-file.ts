import { closeSync, openSync, readSync } from "node:fs";
import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";
import { errnoOf, messageOf, TsagentError } from "./errors.js";

const MAX_FILE_MIB = 16;
const CHUNK_BYTES = 16 * 1024;
const REASONS: Record<string, string> = {
  ENOENT: "there is no such file or directory",
  EACCES: "permission is denied",
  EISDIR: "it is a directory",
  ERR_ENCODING_INVALID_ENCODED_DATA: "it is not UTF-8. Save it as UTF-8",
};

/** For files that people save: UTF-8, unless a byte order mark says otherwise. Throws if the bytes are not that. */
export function decodeText(bytes: Uint8Array): string {
  const text = new TextDecoder(getBOMEncoding(bytes) ?? "utf-8", { fatal: true }).decode(bytes);
  if (text.includes("\0")) throw new Error("it holds NUL bytes, as UTF-16 does. Save it as UTF-8");
  return text;
}

/** Throws INVALID_CONFIG. `name` is what its message calls the file. */
export function readTextFile(path: string, name = path): string {
  return reading(name, () => decodeText(readCapped(path)));
}

/** Turns a failure of `read` into INVALID_CONFIG, with a message that holds `name` and no other path. */
export function reading<T>(name: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    const reason = REASONS[errnoOf(error) ?? ""] ?? errnoOf(error) ?? messageOf(error);
    throw new TsagentError("INVALID_CONFIG", `cannot read ${name}: ${reason}`);
  }
}

/** In chunks, because a pipe or a device does not tell its size. */
function readCapped(path: string): Buffer {
  const file = openSync(path, "r");
  try {
    const chunks: Buffer[] = [];
    let total = 0;
    while (total <= MAX_FILE_MIB * 2 ** 20) {
      const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
      const length = readSync(file, chunk);
      if (length === 0) return Buffer.concat(chunks);
      chunks.push(chunk.subarray(0, length));
      total += length;
    }
    throw new Error(`it is larger than ${MAX_FILE_MIB} MiB`);
  } finally {
    closeSync(file);
  }
}
