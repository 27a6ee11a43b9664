import { closeSync, constants, fstatSync, openSync, rmSync } from "node:fs";
import { type Cancel, systemClock } from "../runtime/clock.js";
import { messageOf } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { SerialQueue } from "../runtime/serial-queue.js";
import {
  bestEffort,
  endsPromptly,
  FILE_MODE,
  flush,
  flushNameOf,
  RETRY_MS,
  SLACK_BYTES,
  type StateFile,
  storageError,
  writeAt,
  writeDraft,
} from "./files.js";
import { type Contents, type Edit, formatLine, HEADER } from "./journal-format.js";

const NEWLINE = 0x0a;
/** The room that the file keeps at its end, as blank lines, so that a full disk still takes removals. */
const RESERVE_BYTES = 16 * 1024;
const RESERVE_BYTES_PER_ENTRY = 128;
/** The file grows in steps, because a flush costs less when its length has not changed. */
const GROWTH_BYTES = 16 * 1024;

/**
 * A map in a file that is appended to. An edit is written at once, so it outlives our crash, and is flushed in the
 * background, so it soon outlives the machine's. Edits that come together share a flush.
 */
export class Journal {
  readonly #path: string;
  readonly #log: Logger;
  readonly #contents: Contents;
  readonly #flushes = new SerialQueue();
  #fd: number | undefined;
  /** Where the next line goes, and where the reserve after it ends. */
  #end: number;
  #size = 0;
  #rewriteAt: number;
  /** The file is damaged or lacks an edit, until it has been written afresh. */
  #needsRewrite: boolean;
  /** Set while a draft is being flushed: the lines that came too late for it. */
  #lateLines: Buffer[] | undefined;
  #lastFlush = Promise.resolve();
  #isFlushQueued = false;
  /** A caller has given up on the flush that is under way, so others need not wait for it either. */
  #isFlushOverdue = false;
  #isNameFlushed = false;
  #cancelRetry: Cancel | undefined;
  #isClosed = false;

  constructor({ path, bytes, contents, damaged }: StateFile, log: Logger) {
    this.#path = path;
    this.#log = log;
    this.#contents = contents;
    this.#end = bytes.length === 0 ? 0 : bytes.findLastIndex((byte) => byte !== NEWLINE) + 2;
    this.#rewriteAt = this.#end + SLACK_BYTES;
    this.#needsRewrite = damaged || this.#end > 2 * contents.format().length + SLACK_BYTES;
    bestEffort(() => this.#makeRoom(0));
    if (this.#needsRewrite) this.#flushSoon();
  }

  get entries(): ReadonlyMap<string, unknown> {
    return this.#contents.entries;
  }

  /** Whether there was anything to write. Throws STORAGE_FAILED rather than use the reserve, and changes nothing. */
  append(edits: readonly Edit[]): boolean {
    if (this.#contents.holds(edits)) return false;
    const line = Buffer.from(formatLine(edits));
    try {
      this.#makeRoom(line.length);
      this.#write(line);
    } catch (cause) {
      throw storageError("write", this.#path, cause);
    }
    this.#note(edits, line);
    return true;
  }

  /** For what must not be refused. If even the reserve cannot take it, it is written once the disk allows. */
  appendRegardless(edits: readonly Edit[]): void {
    if (this.#contents.holds(edits)) return;
    const line = Buffer.from(formatLine(edits));
    bestEffort(() => this.#makeRoom(line.length));
    this.#writeRegardless(line);
    this.#note(edits, line);
  }

  /** Waits for the edits so far to reach the disk, but not for long. Rejects if the disk has refused them. */
  async flushed(): Promise<void> {
    const flushing = this.#lastFlush;
    if (this.#isFlushOverdue) return;
    if (await endsPromptly(flushing)) return flushing;
    this.#isFlushOverdue = true;
  }

  async close(): Promise<void> {
    if (this.#needsRewrite) this.#flushSoon();
    await this.flushed().catch(() => {});
    this.#isClosed = true;
    this.#cancelRetry?.();
    this.#closeFile();
  }

  #note(edits: readonly Edit[], line: Buffer): void {
    this.#contents.apply(edits);
    this.#lateLines?.push(line);
    this.#flushSoon();
  }

  #reserveBytes(): number {
    return RESERVE_BYTES + RESERVE_BYTES_PER_ENTRY * this.entries.size;
  }

  #open(): number {
    if (this.#fd !== undefined) return this.#fd;
    if (this.#isClosed) throw new Error("the agent has stopped");
    const fd = openSync(this.#path, constants.O_WRONLY | constants.O_CREAT, FILE_MODE);
    try {
      if (this.#end === 0) writeAt(fd, Buffer.from(HEADER), 0);
    } catch (error) {
      closeSync(fd);
      // The next start would take an empty file for a damaged one.
      rmSync(this.#path);
      throw error;
    }
    this.#end ||= HEADER.length;
    this.#size = fstatSync(fd).size;
    return (this.#fd = fd);
  }

  #makeRoom(lineBytes: number): void {
    const fd = this.#open();
    const needed = this.#end + lineBytes + this.#reserveBytes();
    if (needed <= this.#size) return;
    const size = Math.ceil(needed / GROWTH_BYTES) * GROWTH_BYTES;
    writeAt(fd, Buffer.alloc(size - this.#size, NEWLINE), this.#size);
    this.#size = size;
  }

  #write(line: Buffer): void {
    const fd = this.#open();
    writeAt(fd, line, this.#end);
    this.#end += line.length;
    this.#size = Math.max(this.#size, this.#end);
  }

  #writeRegardless(line: Buffer): void {
    try {
      this.#write(line);
    } catch (error) {
      this.#fallBehind(error);
    }
  }

  #fallBehind(error: unknown): void {
    const fields = { file: this.#path, reason: messageOf(error) };
    if (!this.#needsRewrite) this.#log.warn(fields, "a change is in effect but not stored yet: retrying");
    this.#needsRewrite = true;
  }

  #flushSoon(): void {
    if (this.#isFlushQueued) return;
    this.#isFlushQueued = true;
    this.#lastFlush = this.#flushes.run(() => this.#flush());
    this.#lastFlush.catch(() => {});
  }

  async #flush(): Promise<void> {
    this.#isFlushQueued = false;
    if (this.#isClosed) return;
    try {
      // If that fails, the old file stays in use.
      if (this.#needsRewrite || this.#end > this.#rewriteAt) await this.#rewrite().catch(() => {});
      await flush(this.#open());
      if (!this.#isNameFlushed) await flushNameOf(this.#path);
      this.#isNameFlushed = true;
    } catch (cause) {
      if (this.#isClosed) return;
      // Linux drops the pages of a failed flush, so flushing again would prove nothing.
      this.#fallBehind(cause);
      throw storageError("flush a change that is already in effect to", this.#path, cause);
    } finally {
      this.#isFlushOverdue = false;
      this.#cancelRetry?.();
      if (this.#needsRewrite && !this.#isClosed)
        this.#cancelRetry = systemClock.after(RETRY_MS, () => this.#flushSoon());
    }
  }

  async #rewrite(): Promise<void> {
    const live = Buffer.from(this.#contents.format());
    const reserve = Buffer.alloc(this.#reserveBytes(), NEWLINE);
    const lateLines: Buffer[] = [];
    this.#lateLines = lateLines;
    this.#rewriteAt = this.#end + SLACK_BYTES;
    try {
      const replace = await writeDraft(this.#path, Buffer.concat([live, reserve]));
      // After closing, the directory may be another agent's.
      if (this.#isClosed) return;
      replace();
      this.#closeFile();
      this.#end = live.length;
      this.#rewriteAt = 2 * live.length + SLACK_BYTES;
      this.#needsRewrite = false;
      this.#isNameFlushed = false;
      for (const line of lateLines) this.#writeRegardless(line);
    } finally {
      this.#lateLines = undefined;
    }
  }

  #closeFile(): void {
    if (this.#fd !== undefined) bestEffort(() => closeSync(this.#fd!));
    this.#fd = undefined;
  }
}
