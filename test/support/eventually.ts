import { setTimeout as sleep } from "node:timers/promises";

/**
 * Calls `check` until it neither throws nor returns `false`, and gives its result.
 * At the deadline it throws the last error.
 */
export async function eventually<T>(
  check: () => T | Promise<T>,
  { timeoutMs = 45_000, intervalMs = 250 } = {},
): Promise<T> {
  const deadline = performance.now() + timeoutMs;
  const stayedFalse = new Error(`still false after ${timeoutMs} ms: ${check}`);
  for (let pauseMs = 10; ; pauseMs *= 1.5) {
    const isLastTry = performance.now() >= deadline;
    try {
      const result = await check();
      if (result !== false) return result;
    } catch (error) {
      if (isLastTry) throw error;
    }
    if (isLastTry) throw stayedFalse;
    await sleep(Math.min(pauseMs, intervalMs));
  }
}

/** Calls `check` again and again for `durationMs`, to show that something does not happen. */
export async function throughout(durationMs: number, check: () => unknown, { intervalMs = 250 } = {}) {
  const end = performance.now() + durationMs;
  for (let isLastTry = false; !isLastTry;) {
    await sleep(intervalMs);
    isLastTry = performance.now() >= end;
    if ((await check()) === false) throw new Error(`became false: ${check}`);
  }
}
