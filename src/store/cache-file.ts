import { accessSync, closeSync, constants, ftruncateSync, openSync, rmSync, statSync } from "node:fs";
import { uptime } from "node:os";
import { systemClock } from "../runtime/clock.js";
import { messageOf } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { bestEffort, FILE_MODE, RETRY_MS, SLACK_BYTES, type StateFile, writeAt } from "./files.js";
import { type Contents, formatLine } from "./journal-format.js";

/**
 * Values that change too often to be flushed, and that are safer lost than out of date. A file that cannot be
 * brought up to date is removed, which works on a full disk too.
 */
export class CacheFile {
  /** False if the earlier run may have had later values than those that it left. */
  readonly wasCurrent: boolean;
  readonly #path: string;
  readonly #log: Logger;
  readonly #contents: Contents;
  /** Absent until this process has written the whole file. */
  #fd: number | undefined;
  #size = 0;
  #rewriteAtSize = 0;
  #unwritten = "";
  #writing: Promise<void> | undefined;
  #failedAt: number | undefined;
  #isClosed = false;

  constructor({ path, contents, damaged }: StateFile, log: Logger) {
    this.#path = path;
    this.#log = log;
    this.#contents = contents;
    this.wasCurrent = !damaged && isWritableAndFromThisBoot(path);
    if (damaged) this.#write();
  }

  get entries(): ReadonlyMap<string, unknown> {
    return this.#contents.entries;
  }

  /** Null deletes. Resolves once no earlier value could outlive our crash, and never rejects. */
  set(key: string, value: unknown): Promise<void> {
    if (this.#isClosed) return Promise.resolve();
    const edits = [[key, value] as const];
    this.#contents.apply(edits);
    this.#unwritten += formatLine(edits);
    // The values of one turn of the event loop share a write.
    this.#writing ??= new Promise((resolve) => setImmediate(resolve)).then(() => {
      this.#writing = undefined;
      if (this.#failedAt === undefined || systemClock.now() > this.#failedAt + RETRY_MS) this.#write();
      this.#unwritten = "";
    });
    return this.#writing;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#writing;
    this.#closeFile();
  }

  #write(): void {
    try {
      const isAfresh = this.#fd === undefined || this.#size > this.#rewriteAtSize;
      const bytes = Buffer.from(isAfresh ? this.#contents.format() : this.#unwritten);
      this.#fd ??= openSync(this.#path, "w", FILE_MODE);
      if (isAfresh) {
        ftruncateSync(this.#fd);
        this.#size = 0;
        this.#rewriteAtSize = 2 * bytes.length + SLACK_BYTES;
      }
      writeAt(this.#fd, bytes, this.#size);
      this.#size += bytes.length;
      this.#failedAt = undefined;
    } catch (error) {
      if (this.#failedAt === undefined)
        this.#log.warn({ file: this.#path, reason: messageOf(error) }, "check results are not being stored");
      this.#failedAt = systemClock.now();
      this.#closeFile();
      bestEffort(() => rmSync(this.#path));
    }
  }

  #closeFile(): void {
    if (this.#fd !== undefined) bestEffort(() => closeSync(this.#fd!));
    this.#fd = undefined;
  }
}

/** A file that takes no writes could not even be removed, and a crash of the machine loses what was not flushed. */
function isWritableAndFromThisBoot(path: string): boolean {
  try {
    accessSync(path, constants.W_OK);
    return statSync(path).mtimeMs > systemClock.wallNow() - uptime() * 1000;
  } catch {
    return false;
  }
}
