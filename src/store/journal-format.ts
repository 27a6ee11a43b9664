import { crc32 } from "../codec/crc32.js";
import { TsagentError } from "../runtime/errors.js";

const FORMAT_VERSION = 1;
export const HEADER = `tsagent ${FORMAT_VERSION}\n`;

/** Sets a key, or deletes it if the value is null. */
export type Edit = readonly [key: string, value: unknown];

const CHECKSUM_LENGTH = 8;

function checksumOf(json: string): string {
  return crc32(Buffer.from(json)).toString(16).padStart(CHECKSUM_LENGTH, "0");
}

/** One line holds edits that take effect together or not at all. */
export function formatLine(edits: readonly Edit[]): string {
  const json = JSON.stringify(edits);
  return `${checksumOf(json)} ${json}\n`;
}

/** What is left once a file's lines are replayed. */
export class Contents {
  readonly entries = new Map<string, unknown>();
  /** The line that last set each key. */
  readonly #lines = new Map<string, readonly Edit[]>();

  constructor(lines: (readonly Edit[])[] = []) {
    for (const line of lines) this.apply(line);
  }

  apply(line: readonly Edit[]): void {
    for (const [key, value] of line) {
      if (value === null) {
        this.entries.delete(key);
        this.#lines.delete(key);
      } else {
        this.entries.set(key, value);
        this.#lines.set(key, line);
      }
    }
  }

  /** Whether applying `edits` would change nothing. */
  holds(edits: readonly Edit[]): boolean {
    return edits.every(
      ([key, value]) => JSON.stringify(this.entries.get(key) ?? null) === JSON.stringify(value),
    );
  }

  /** The text of a file that holds just this. */
  format(): string {
    return HEADER + this.liveLines().map(formatLine).join("");
  }

  /** What was set together stays on one line, so that damage cannot take a service's check and spare the service. */
  liveLines(): Edit[][] {
    return [...new Set(this.#lines.values())].map((line) =>
      line.filter(([key]) => this.#lines.get(key) === line),
    );
  }
}

/** Replays every intact line. `damaged` says that something else was there, or that the header was not. */
export function parseJournal(text: string): { contents: Contents; damaged: boolean } {
  // Zeros are what a file system leaves in blocks that were never written.
  const lines = text.split(/[\r\n\0]+/);
  const version = /^\uFEFF?tsagent (\d+)$/.exec(lines[0]!)?.[1];
  if (Number(version) > FORMAT_VERSION) {
    throw new TsagentError(
      "STORAGE_FAILED",
      `it has format ${version}, and this release reads up to ${FORMAT_VERSION}: upgrade tsagent`,
    );
  }
  const contents = new Contents();
  let damaged = version === undefined || text.includes("\0");
  for (const line of lines.slice(version === undefined ? 0 : 1)) {
    if (line === "") continue;
    const edits = parseLine(line);
    if (edits) contents.apply(edits);
    else damaged = true;
  }
  return { contents, damaged };
}

function parseLine(line: string): Edit[] | undefined {
  const json = line.slice(CHECKSUM_LENGTH + 1);
  if (line.slice(0, CHECKSUM_LENGTH) !== checksumOf(json)) return undefined;
  try {
    const edits: unknown = JSON.parse(json);
    const isEdit = (edit: unknown): boolean =>
      Array.isArray(edit) && edit.length === 2 && typeof edit[0] === "string";
    return Array.isArray(edits) && edits.every(isEdit) ? edits : undefined;
  } catch {
    return undefined;
  }
}
