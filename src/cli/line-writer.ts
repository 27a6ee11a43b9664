import { systemClock } from "../runtime/clock.js";
import { errnoOf } from "../runtime/errors.js";
import { Topic } from "../runtime/topic.js";
import { settlesWithin, sleep } from "../runtime/wait.js";

/** What may wait for one destination. Further lines are dropped. */
export const MAX_WAITING_BYTES = 1024 * 1024;
/** A pipe takes this much in one piece, so that the output of the command of `run` does not land inside a line. */
const PIPE_BUF = 4096;
const RETRY_MS = 50;
const FLUSH_MS = 500;

/** Writes some of the bytes and says how many, without blocking this thread. EAGAIN means "later". */
export type WriteSome = (bytes: Buffer) => number | Promise<number>;

const unfinished = new Set<Promise<void>>();

/** Gives every destination a last moment before the process ends. Resolves to whether all have caught up. */
export function flushLineWriters(): Promise<boolean> {
  return settlesWithin(systemClock, FLUSH_MS, Promise.all(unfinished));
}

/** Writes lines in order, and never makes its caller wait for a slow destination. */
export class LineWriter {
  /** A number of lines were lost, to a full queue or a failed write. */
  readonly dropped = new Topic<number>();
  /** All that was waiting has been written, and this many lines have been lost since the last time. */
  readonly recovered = new Topic<number>();
  readonly #writeSome: WriteSome;
  /** As text: a small Buffer would keep a whole slab of Node's pool alive. */
  readonly #waiting: string[] = [];
  #waitingBytes = 0;
  #unreported = 0;
  #isWriting = false;

  constructor(writeSome: WriteSome) {
    this.#writeSome = writeSome;
  }

  write(line: string): void {
    if (this.#waitingBytes >= MAX_WAITING_BYTES) return this.#drop(1);
    this.#waiting.push(line);
    this.#waitingBytes += Buffer.byteLength(line);
    if (this.#isWriting) return;
    const writing = this.#writeWaiting();
    unfinished.add(writing);
    void writing.then(() => unfinished.delete(writing));
  }

  async #writeWaiting(): Promise<void> {
    this.#isWriting = true;
    while (this.#waiting.length > 0) {
      const lines = this.#takeBatch();
      const isWritten = await this.#writeAll(Buffer.from(lines.join("")));
      if (!isWritten) this.#drop(lines.length);
      else if (this.#waiting.length === 0 && this.#unreported > 0) this.#report();
    }
    this.#isWriting = false;
  }

  #takeBatch(): string[] {
    let size = 0;
    let count = 0;
    for (const line of this.#waiting) {
      const sizeWithLine = size + Buffer.byteLength(line);
      if (count > 0 && sizeWithLine > PIPE_BUF) break;
      size = sizeWithLine;
      count++;
    }
    this.#waitingBytes -= size;
    return this.#waiting.splice(0, count);
  }

  async #writeAll(bytes: Buffer): Promise<boolean> {
    for (let written = 0; written < bytes.length;) {
      try {
        written += await this.#writeSome(bytes.subarray(written));
      } catch (error) {
        // A full disk, or a reader that has gone, is no reason to leave the pool.
        if (errnoOf(error) !== "EAGAIN") return false;
        await sleep(systemClock, RETRY_MS);
      }
    }
    return true;
  }

  #drop(count: number): void {
    this.#unreported += count;
    this.dropped.emit(count);
  }

  #report(): void {
    const count = this.#unreported;
    this.#unreported = 0;
    this.recovered.emit(count);
  }
}
