import { ftruncateSync, writeSync } from "node:fs";
import { copyFile, type FileHandle, open, readFile, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { Contents, type Edit, formatLine, HEADER, parseJournal } from "./journal-format.js";

/** A file is written afresh once it has grown by its own size and this much. */
const SLACK_BYTES = 256 * 1024;

/**
 * - `append`: a commit is on the disk when it resolves.
 * - `cache`: it is with the kernel, so it survives our crash but perhaps not the machine's.
 * - `rewrite`: like `append`, but old values do not linger in the file. For secrets.
 */
export type WriteMode = "append" | "cache" | "rewrite";

interface Commit {
  edits: readonly Edit[];
  resolve(): void;
  reject(error: unknown): void;
}

/** A small map in one file. Commits that wait together share one flush. */
export class Journal {
  readonly #path: string;
  readonly #mode: WriteMode;
  #contents: Contents;
  /** Absent until this process has written the whole file, and again after a failure. */
  #file: FileHandle | undefined;
  #size = 0;
  #rewriteAtSize = 0;
  #queue: Commit[] = [];
  #draining: Promise<void> | undefined;
  #closed = false;

  private constructor(path: string, mode: WriteMode, contents: Contents) {
    this.#path = path;
    this.#mode = mode;
    this.#contents = contents;
  }

  static async open(path: string, mode: WriteMode, log: Logger): Promise<Journal> {
    let parsed: ReturnType<typeof parseJournal>;
    try {
      parsed = parseJournal(await readFile(path, "utf8"));
    } catch (error) {
      if (errnoOf(error) === "ENOENT") return new Journal(path, mode, new Contents());
      throw new TsagentError("STORAGE_FAILED", `cannot read ${path}: ${messageOf(error)}`, { cause: error });
    }
    const journal = new Journal(path, mode, parsed.contents);
    if (parsed.damaged) await journal.#setAside(log);
    return journal;
  }

  /** What has been committed. */
  get entries(): ReadonlyMap<string, unknown> {
    return this.#contents.entries;
  }

  /** False while `entries` lags behind a commit. */
  get idle(): boolean {
    return this.#draining === undefined;
  }

  /** Rejects with STORAGE_FAILED, and then nothing has changed. */
  commit(edits: readonly Edit[]): Promise<void> {
    if (this.#closed) return Promise.reject(new TsagentError("CLOSED", "the agent has stopped"));
    return new Promise((resolve, reject) => {
      this.#queue.push({ edits, resolve, reject });
      this.#draining ??= this.#drain();
    });
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#draining;
    await this.#closeFile();
  }

  async #setAside(log: Logger): Promise<void> {
    const copy = `${this.#path}.damaged`;
    const fields = { file: this.#path, kept: this.entries.size };
    try {
      await copyFile(this.#path, copy);
      await this.#rewrite([]);
      log.warn(
        { ...fields, copy },
        "a state file was damaged: it is set aside, and its intact entries are kept",
      );
    } catch (error) {
      log.warn(
        { ...fields, reason: messageOf(error) },
        "a state file is damaged: its intact entries are kept",
      );
    }
  }

  async #drain(): Promise<void> {
    // With no flush to wait for, only this lets the commits of one turn of the event loop share a write.
    if (this.#mode === "cache") await new Promise((resolve) => setImmediate(resolve));
    while (this.#queue.length > 0) {
      const commits = this.#queue;
      this.#queue = [];
      try {
        const mayAppend = this.#file && this.#mode !== "rewrite" && this.#size < this.#rewriteAtSize;
        await (mayAppend ? this.#append(this.#file!, commits) : this.#rewrite(commits));
        for (const commit of commits) commit.resolve();
      } catch (cause) {
        await this.#closeFile();
        const error = new TsagentError("STORAGE_FAILED", `cannot write ${this.#path}: ${messageOf(cause)}`, {
          cause,
        });
        for (const commit of commits) commit.reject(error);
      }
    }
    this.#draining = undefined;
  }

  async #append(file: FileHandle, commits: Commit[]): Promise<void> {
    const bytes = Buffer.from(commits.map(({ edits }) => formatLine(edits)).join(""));
    try {
      // Only a copy into the kernel's cache, which costs less than a trip through the thread pool.
      for (let done = 0; done < bytes.length;)
        done += writeSync(file.fd, bytes, done, null, this.#size + done);
      if (this.#mode !== "cache") await file.datasync();
    } catch (error) {
      // A commit that we refuse must not turn up after a restart.
      ftruncateSync(file.fd, this.#size);
      throw error;
    }
    this.#size += bytes.length;
    for (const { edits } of commits) this.#contents.apply(edits);
  }

  async #rewrite(commits: Commit[]): Promise<void> {
    const contents = new Contents([...this.#contents.liveLines(), ...commits.map(({ edits }) => edits)]);
    const bytes = Buffer.from(HEADER + contents.liveLines().map(formatLine).join(""));
    const draft = `${this.#path}.new`;
    await this.#closeFile();
    try {
      this.#file = await open(draft, "w", 0o600);
      await this.#file.writeFile(bytes);
      await this.#file.datasync();
      await rename(draft, this.#path);
    } catch (error) {
      await this.#closeFile();
      await rm(draft, { force: true }).catch(() => {});
      throw error;
    }
    await syncDirectory(dirname(this.#path));
    this.#contents = contents;
    this.#size = bytes.length;
    this.#rewriteAtSize = 2 * bytes.length + SLACK_BYTES;
  }

  async #closeFile(): Promise<void> {
    const file = this.#file;
    this.#file = undefined;
    await file?.close().catch(() => {});
  }
}

/** Makes a new name in the directory durable, on the systems that can. */
export async function syncDirectory(path: string): Promise<void> {
  const directory = await open(path, "r").catch(() => undefined);
  await directory?.sync().catch(() => {});
  await directory?.close();
}
