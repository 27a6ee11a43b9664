import type { Cancel, Clock } from "./clock.js";
import { TsagentError } from "./errors.js";

/** What a wait rejects with: the signal's reason if it is one of ours, else ABORTED. */
export function abortError(signal: AbortSignal): TsagentError {
  const reason: unknown = signal.reason;
  if (reason instanceof TsagentError) return reason;
  return new TsagentError("ABORTED", "the operation was aborted", { cause: reason });
}

/** A promise around a subscription, which is undone however the wait ends. `subscribe` may settle at once. */
export function waitFor<T = void>(
  subscribe: (resolve: (value: T) => void, reject: (error: unknown) => void) => Cancel,
  signal?: AbortSignal,
): Promise<T> {
  if (signal?.aborted) return Promise.reject(abortError(signal));
  let unsubscribe: Cancel | undefined;
  let onAbort: () => void;
  return new Promise<T>((resolve, reject) => {
    onAbort = () => reject(abortError(signal!));
    signal?.addEventListener("abort", onAbort);
    unsubscribe = subscribe(resolve, reject);
  }).finally(() => {
    signal?.removeEventListener("abort", onAbort);
    unsubscribe?.();
  });
}

export function sleep(clock: Clock, ms: number, signal?: AbortSignal): Promise<void> {
  return waitFor((resolve) => clock.after(ms, resolve), signal);
}

/** Whether `work` settled, either way, within `ms`. The work itself goes on. */
export function settlesWithin(clock: Clock, ms: number, work: Promise<unknown>): Promise<boolean> {
  return waitFor((resolve) => {
    const settled = (): void => resolve(true);
    work.then(settled, settled);
    return clock.after(ms, () => resolve(false));
  });
}
