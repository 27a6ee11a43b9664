import { isUtf8 } from "node:buffer";
import { closeSync, openSync, readdirSync, readSync, statSync } from "node:fs";
import { join } from "node:path";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import type { Block } from "../input/document.js";
import { parseJson } from "./json.js";

export type Format = "json" | "hcl";

const MAX_FILE_MIB = 16;
const CHUNK_BYTES = 16 * 1024;
const REASONS: Record<string, string> = {
  ENOENT: "there is no such file or directory",
  EACCES: "permission is denied",
  EISDIR: "it is a directory",
};

function reading<T>(name: string, read: () => T): T {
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
    for (let total = 0; total <= MAX_FILE_MIB * 2 ** 20;) {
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

/** UTF-8 or UTF-16, with or without a byte order mark, with any line ends. */
export function decodeText(name: string, bytes: Buffer): string {
  const littleEndian = (bytes[0] === 0xff && bytes[1] === 0xfe) || (bytes[0] !== 0 && bytes[1] === 0);
  const bigEndian = (bytes[0] === 0xfe && bytes[1] === 0xff) || (bytes[0] === 0 && bytes[1] !== 0);
  const isUtf16 = (littleEndian || bigEndian) && bytes.length % 2 === 0;
  const decoded = isUtf16
    ? (bigEndian ? Buffer.from(bytes).swap16() : bytes).toString("utf16le")
    : bytes.toString();
  const text = decoded
    .replace(/^\ufeff+/, "")
    .replace(/\r+\n?/g, (ends) => (ends.endsWith("\n") ? "\n" : "\n".repeat(ends.length)));
  if (isUtf16 || isUtf8(bytes)) return text;
  // Which of the one-byte encodings it is cannot be told, and a wrong guess would reach the catalog.
  const line = text.slice(0, text.indexOf("\ufffd")).split("\n").length;
  throw new TsagentError("INVALID_CONFIG", `${name}:${line}: this line is not UTF-8. Save the file as UTF-8`);
}

/** `name` is what messages call the file. */
export function readText(path: string, name = path): string {
  return decodeText(
    name,
    reading(name, () => readCapped(path)),
  );
}

export async function parseText(name: string, text: string, format: Format): Promise<Block> {
  return format === "json" ? parseJson(name, text) : (await import("./hcl.js")).parseHcl(name, text);
}

export interface ConfigFile {
  path: string;
  format: Format;
}

/** The file at `path`, or a directory's .json and .hcl files in name order. `format` admits any name. */
export function findConfigFiles(path: string, format?: Format): { files: ConfigFile[]; skipped: string[] } {
  const isDirectory = (each: string): boolean => reading(each, () => statSync(each).isDirectory());
  const formatOf = (each: string): Format | undefined =>
    format ?? (/\.(json|hcl)$/.exec(each.toLowerCase())?.[1] as Format | undefined);
  if (!isDirectory(path)) {
    const own = formatOf(path);
    if (own) return { files: [{ path, format: own }], skipped: [] };
    throw new TsagentError("INVALID_CONFIG", `${path}: name it .json or .hcl, or give --config-format`);
  }
  const files: ConfigFile[] = [];
  const skipped: string[] = [];
  for (const name of reading(path, () => readdirSync(path)).sort()) {
    const child = join(path, name);
    const own = formatOf(name);
    if (own && !isDirectory(child)) files.push({ path: child, format: own });
    // Hidden names are editors' and Kubernetes' own, and nobody expects them to be read.
    else if (!name.startsWith(".")) skipped.push(child);
  }
  return { files, skipped };
}
