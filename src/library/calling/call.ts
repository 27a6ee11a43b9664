import type { Clock } from "../../runtime/clock.js";
import { TsagentError } from "../../runtime/errors.js";
import { abortError, waitFor } from "../../runtime/wait.js";
import type { Instance } from "../types/data.js";
import type { AttemptOutcome } from "../types/observing.js";
import type { Destination } from "./destination.js";
import { neverReached } from "./never-reached.js";

export type Work<Result> = (instance: Instance, signal: AbortSignal) => Result | PromiseLike<Result>;

export interface CallPolicy {
  idempotent?: boolean;
  attemptTimeout?: number;
  isFailure?: (error: unknown) => boolean;
  signal?: AbortSignal;
}

export async function call<Result>(
  destination: Destination,
  work: Work<Result>,
  policy: CallPolicy,
): Promise<Result> {
  await destination.load(policy.signal);
  let attempt = destination.firstAttempt();
  for (;;) {
    const stopping = new AbortController();
    try {
      const result = await runOnce(destination.parts.clock, stopping, policy, () =>
        work(attempt.instance, stopping.signal),
      ).finally(() => attempt.release());
      attempt.settle("answered");
      return result;
    } catch (error) {
      const outcome = judge(error, attempt.instance, stopping.signal, policy);
      attempt.settle(outcome, error);
      if (outcome === "answered" || outcome === "abandoned") throw error;
      const isSafe = outcome === "unreached" || policy.idempotent;
      const next = isSafe && attempt.retry(outcome, { orSame: outcome === "failed" });
      if (!next) {
        attempt.giveUp();
        throw error;
      }
      attempt = next;
    }
  }
}

/** Ends on time even if the work ignores its signal. */
function runOnce<Result>(
  clock: Clock,
  stopping: AbortController,
  { signal, attemptTimeout }: CallPolicy,
  work: () => Result | PromiseLike<Result>,
): Promise<Result> {
  return waitFor<Result>((resolve, reject) => {
    const stop = (reason: TsagentError): void => {
      reject(reason);
      stopping.abort(reason);
    };
    const expire = (): void =>
      stop(new TsagentError("TIMEOUT", `the instance did not answer within ${attemptTimeout} ms`));
    const cancelTimer = attemptTimeout === undefined ? undefined : clock.after(attemptTimeout, expire);
    const onAbort = (): void => stop(abortError(signal!));
    signal?.addEventListener("abort", onAbort);
    if (signal?.aborted) onAbort();
    else new Promise<Result>((settle) => settle(work())).then(resolve, reject);
    return () => {
      cancelTimer?.();
      signal?.removeEventListener("abort", onAbort);
    };
  });
}

function judge(
  error: unknown,
  instance: Instance,
  stopped: AbortSignal,
  { signal, isFailure }: CallPolicy,
): AttemptOutcome {
  if (signal?.aborted) return "abandoned";
  if (stopped.aborted) return "failed";
  if (neverReached(error, instance)) return "unreached";
  return (isFailure?.(error) ?? true) ? "failed" : "answered";
}
