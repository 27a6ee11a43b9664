import { unwatchFile, watchFile } from "node:fs";
import type { Loaded } from "../config/load.js";
import { type Cancel, systemClock } from "../runtime/clock.js";

const POLL_MS = 1_000;
/** A certificate and its key are replaced one after the other. */
const SETTLE_MS = 500;

/** For auto_reload_config. It polls, which also sees through the symlinks that Kubernetes swaps. */
export function onFileChange({ paths, agent, http }: Loaded, changed: () => void): Cancel {
  const tlsPaths = [agent.tls, http?.tls].flatMap((tls) => [
    tls?.caFile,
    tls?.caPath,
    tls?.certFile,
    tls?.keyFile,
  ]);
  const watched = new Set([...paths, ...tlsPaths.filter((path) => path !== undefined)]);
  let cancelTimer: Cancel | undefined;
  const listener = (): void => {
    cancelTimer?.();
    cancelTimer = systemClock.after(SETTLE_MS, changed);
  };
  for (const path of watched) watchFile(path, { interval: POLL_MS }, listener);
  return () => {
    cancelTimer?.();
    for (const path of watched) unwatchFile(path, listener);
  };
}
