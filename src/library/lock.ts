import { type Reader, refuse, text } from "../input/shape.js";
import { type Cancel, systemClock } from "../runtime/clock.js";
import type { Counters } from "../runtime/counters.js";
import { hasCode, TsagentError } from "../runtime/errors.js";
import { waitFor } from "../runtime/wait.js";
import type { LockGrant, LockRequest } from "./engine/lock.js";
import { argument, bytes, fields, milliseconds, name, OPTIONS, signal } from "./input/readers.js";
import type { EngineLink } from "./link.js";
import type { Lock } from "./types/agent.js";

const DEFAULT_TTL_MS = 15_000;
/** The servers' least TTL for a session, and their longest lock delay. */
const MIN_TTL_MS = 10_000;
const MAX_TTL_MS = 60_000;

const ttl: Reader<number> = (value, at) => {
  const ms = milliseconds(value, at);
  return ms >= MIN_TTL_MS && ms <= MAX_TTL_MS ? ms : refuse(at, "must be from 10s to 60s");
};
const lockOptions = fields({ signal, token: text, value: bytes, ttl });

export async function acquireLock(
  link: EngineLink,
  counters: Counters,
  node: string,
  key: unknown,
  options: unknown,
): Promise<Lock> {
  const {
    signal,
    token,
    value = bytes(node, OPTIONS),
    ttl: ttlMs = DEFAULT_TTL_MS,
  } = lockOptions(options, OPTIONS);
  const request = { key: name(key, argument("key")), value, ttlMs, token };
  for (;;) {
    try {
      return counted(await waitForLock(link, request, signal), counters);
    } catch (error) {
      // The wait goes on with the next worker.
      if (!hasCode(error, "WORKER_FAILED")) throw error;
    }
  }
}

function counted(lock: Lock, counters: Counters): Lock {
  const { signal } = lock;
  const countEnd = (): void =>
    counters.add(hasCode(signal.reason, "LOCK_LOST") ? "locks_lost" : "locks_released");
  counters.add("locks_acquired");
  if (signal.aborted) countEnd();
  else signal.addEventListener("abort", countEnd, { once: true });
  return lock;
}

function waitForLock(link: EngineLink, request: LockRequest, signal: AbortSignal | undefined): Promise<Lock> {
  const holding = new AbortController();
  let latest: LockGrant | undefined;
  let cancelDeadline: Cancel | undefined;
  return waitFor((resolve, reject) => {
    const granted = (grant: LockGrant): void => {
      latest = grant;
      if (holding.signal.aborted) return;
      cancelDeadline?.();
      const release = async (): Promise<void> => {
        holding.abort(new TsagentError("CLOSED", "the lock was released"));
        // A failure is ignored: the session then expires by its TTL, and a caller could do nothing about it.
        await link.call("unlock", grant).catch(() => {});
        cancelDeadline?.();
        cancel();
      };
      let releasing: Promise<void> | undefined;
      resolve({
        key: grant.key,
        fence: grant.fence,
        signal: holding.signal,
        release: () => (releasing ??= release()),
      });
    };
    /** This thread keeps the deadline until the next worker has renewed the session. */
    const handOver = (grant: LockGrant): void => {
      cancel = link.feed("lock", { ...request, resume: grant }, granted, ended);
      cancelDeadline = systemClock.after(grant.expiresAt - systemClock.now(), () => {
        holding.abort(
          new TsagentError("LOCK_LOST", "the lock is lost: no new worker renewed its session in time"),
        );
        // A worker may have renewed it just now. Cancelling unlocks, so the application gets its time to stop first.
        cancelDeadline = systemClock.after(request.ttlMs, cancel);
      });
    };
    const ended = (error: TsagentError): void => {
      cancelDeadline?.();
      if (latest && error.code === "WORKER_FAILED" && !holding.signal.aborted) return handOver(latest);
      const isLoss = error.code === "LOCK_LOST";
      holding.abort(
        isLoss
          ? error
          : new TsagentError("LOCK_LOST", `the lock is lost: ${error.message}`, { cause: error }),
      );
      reject(error);
    };
    let cancel = link.feed("lock", request, granted, ended);
    return () => {
      if (!latest) cancel();
    };
  }, signal);
}
