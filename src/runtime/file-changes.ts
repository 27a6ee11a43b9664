// Polls with synchronous calls. fs.watch misses the links that Kubernetes swaps, and fs.watchFile needs libuv's
// thread pool, which an application may keep busy for minutes.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { type Cancel, type Clock, repeat } from "./clock.js";
import { messageOf } from "./errors.js";

const POLL_MS = 1_000;

/**
 * Calls `changed` once the files have changed and then stayed the same for a second, because a file may be half
 * written, and a certificate and its key are replaced one by one. It is called again while `hasFailed`.
 */
export function onFileChange(
  clock: Clock,
  paths: () => string[],
  changed: () => void,
  hasFailed = (): boolean => false,
): Cancel {
  const look = (): string => JSON.stringify(paths().map(fingerprint));
  let handled = look();
  let previous = handled;
  const poll = (): void => {
    const current = look();
    const isSettled = current === previous;
    previous = current;
    if (!isSettled || (current === handled && !hasFailed())) return;
    handled = current;
    changed();
  };
  return repeat(clock, () => POLL_MS, poll);
}

/** A pipe or a device gives its content once, and reading it again may wait for ever. */
export function canBeReadAgain(path: string): boolean {
  try {
    const stats = statSync(path);
    return stats.isFile() || stats.isDirectory();
  } catch {
    return true; // It may come back, and until then reading it says what is wrong.
  }
}

/** Changes whenever the file does, or a file in the directory. Links are followed. */
function fingerprint(path: string): unknown {
  try {
    if (!statSync(path).isDirectory()) return fileFingerprint(path);
    return readdirSync(path).map((name) => [name, fileFingerprint(join(path, name))]);
  } catch (error) {
    return messageOf(error);
  }
}

function fileFingerprint(path: string): unknown {
  const stats = statSync(path, { throwIfNoEntry: false });
  return stats && (stats.isFile() ? [stats.ino, stats.size, stats.ctimeMs] : "not a file");
}
