import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Loaded } from "../config/load.js";
import { type Cancel, type Clock, repeat } from "../runtime/clock.js";
import { messageOf } from "../runtime/errors.js";

const POLL_MS = 1_000;

/** Changes whenever the file does, or a file in the directory. It sees through the links that Kubernetes swaps. */
function fingerprint(path: string, isInside = false): string {
  try {
    const stats = statSync(path);
    if (!stats.isDirectory()) return `${path} ${stats.ino} ${stats.size} ${stats.ctimeMs}`;
    return isInside
      ? ""
      : readdirSync(path)
          .map((name) => fingerprint(join(path, name), true))
          .join();
  } catch (error) {
    return messageOf(error);
  }
}

export function watchedPaths({ paths, agent, http }: Loaded): string[] {
  const tlsPaths = [agent.tls, http?.tls].flatMap((tls) => [
    tls?.caFile,
    tls?.caPath,
    tls?.certFile,
    tls?.keyFile,
  ]);
  return [...paths, ...tlsPaths.filter((path) => path !== undefined)];
}

/** Waits until the files have stopped changing, because a certificate and its key are replaced one by one. */
export function onFileChange(clock: Clock, paths: () => string[], changed: () => void): Cancel {
  const look = (): string =>
    paths()
      .map((path) => fingerprint(path))
      .join();
  let reported = look();
  let previous = reported;
  return repeat(
    clock,
    () => POLL_MS,
    () => {
      const current = look();
      if (current === previous && current !== reported) {
        reported = current;
        changed();
      }
      previous = current;
    },
  );
}
