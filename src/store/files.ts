// The data directory is read and written with synchronous calls, which only reach the kernel's cache. Node runs
// asynchronous ones on libuv's thread pool, which the application around us may have filled. Only flushes go there,
// because they wait for the disk.
import {
  closeSync,
  copyFileSync,
  fdatasync,
  fsync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  writeSync,
} from "node:fs";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { systemClock } from "../runtime/clock.js";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { settlesWithin } from "../runtime/wait.js";
import { Contents, parseJournal } from "./journal-format.js";

export const FILE_MODE = 0o600;
/** A file that is appended to is written afresh once it has grown by its own size and this much. */
export const SLACK_BYTES = 256 * 1024;
/** How long after a failed write the next attempt comes. */
export const RETRY_MS = 5_000;
const FLUSH_WAIT_MS = 1_000;

export interface StateFile {
  path: string;
  /** Empty if there is no such file. */
  bytes: Buffer;
  contents: Contents;
  damaged: boolean;
}

export function readStateFile(path: string): StateFile {
  try {
    const bytes = readFileSync(path);
    return { path, bytes, ...parseJournal(bytes.toString()) };
  } catch (error) {
    if (errnoOf(error) !== "ENOENT") throw storageError("read", path, error);
    return { path, bytes: Buffer.alloc(0), contents: new Contents(), damaged: false };
  }
}

export function setAside({ path, contents }: StateFile, log: Logger): void {
  const copy = `${path}.damaged`;
  const fields = { file: path, kept: contents.entries.size };
  try {
    copyFileSync(path, copy);
    log.warn(
      { ...fields, copy },
      "a state file was damaged: it is set aside, and its intact entries are kept",
    );
  } catch (error) {
    log.warn({ ...fields, reason: messageOf(error) }, "a state file is damaged: its intact entries are kept");
  }
}

export function storageError(verb: string, path: string, cause: unknown): TsagentError {
  return new TsagentError("STORAGE_FAILED", `cannot ${verb} ${path}: ${messageOf(cause)}`, { cause });
}

export function writeAt(fd: number, bytes: Buffer, position: number): void {
  for (let done = 0; done < bytes.length;) done += writeSync(fd, bytes, done, null, position + done);
}

/** For tidying up, where a failure changes nothing that matters. */
export function bestEffort(action: () => void): void {
  try {
    action();
  } catch {
    // Whatever depends on it fails in turn, with the same cause.
  }
}

/** Leaves out the file's times, so that a write inside its length need not wait for the file system's own journal. */
export const flush = promisify(fdatasync);

/** Whether `flushing` ended within the time for which a caller may be kept waiting. */
export function endsPromptly(flushing: Promise<unknown>): Promise<boolean> {
  return settlesWithin(systemClock, FLUSH_WAIT_MS, flushing);
}

/** Makes a file's new name durable, on the systems that can. */
export async function flushNameOf(path: string): Promise<void> {
  let fd: number | undefined;
  bestEffort(() => (fd = openSync(dirname(path), "r")));
  if (fd === undefined) return;
  await promisify(fsync)(fd).catch(() => {});
  closeSync(fd);
}

/** Writes and flushes a file's next version beside it. Resolves to what then puts it in the file's place. */
export async function writeDraft(path: string, bytes: Buffer): Promise<() => void> {
  const draft = `${path}.new`;
  const fd = openSync(draft, "w", FILE_MODE);
  try {
    writeAt(fd, bytes, 0);
    await flush(fd);
  } catch (error) {
    bestEffort(() => rmSync(draft));
    throw error;
  } finally {
    closeSync(fd);
  }
  return () => renameSync(draft, path);
}
