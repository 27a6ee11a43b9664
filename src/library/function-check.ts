import type { CheckResult, CheckStatus, NamedCheck } from "../catalog/definitions.js";
import { Thresholds } from "../checks/thresholds.js";
import { formatDuration } from "../codec/duration.js";
import { type Cancel, systemClock as clock } from "../runtime/clock.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { sleep, waitFor } from "../runtime/wait.js";

const STATUSES: unknown[] = ["passing", "warning", "critical"];

export interface CheckFunction {
  run(signal: AbortSignal): unknown;
  intervalMs: number;
  timeoutMs: number;
}

/** Runs the function now, and again an interval after each run ends. Every run is reported, to renew the TTL. */
export function startFunctionCheck(
  definition: NamedCheck,
  check: CheckFunction,
  report: (result: CheckResult) => void,
): Cancel {
  const stopping = new AbortController();
  const { signal } = stopping;
  const thresholds = new Thresholds(definition);
  const loop = async (): Promise<void> => {
    let status: CheckStatus = "critical";
    while (!signal.aborted) {
      const result = await runOnce(check, signal);
      status = thresholds.record(result.status) ?? status;
      if (!signal.aborted) report({ status, output: result.output });
      await sleep(clock, check.intervalMs, signal).catch(() => {});
    }
  };
  void loop();
  return () => stopping.abort();
}

async function runOnce({ run, timeoutMs }: CheckFunction, stopped: AbortSignal): Promise<CheckResult> {
  const running = new AbortController();
  const timedOut = (): TsagentError =>
    new TsagentError("TIMEOUT", `the check took longer than ${formatDuration(timeoutMs)}`);
  const deadline = clock.now() + timeoutMs;
  try {
    const value = await waitFor<unknown>((resolve, reject) => {
      Promise.resolve(run(running.signal)).then(resolve, reject);
      return clock.after(deadline - clock.now(), () => {
        running.abort(timedOut());
        reject(running.signal.reason);
      });
    }, stopped);
    // A function that blocks the thread also keeps the timer from firing.
    if (clock.now() > deadline) throw timedOut();
    return resultOf(value);
  } catch (error) {
    if (stopped.aborted) running.abort(error);
    return { status: "critical", output: describe(error) };
  }
}

function resultOf(value: unknown): CheckResult {
  if (value === false) return { status: "critical", output: "the check returned false" };
  if (typeof value === "string") return { status: "passing", output: value };
  const { status, output = "" } = (value ?? {}) as { status?: CheckStatus; output?: unknown };
  return STATUSES.includes(status)
    ? { status: status!, output: String(output) }
    : { status: "passing", output: "" };
}

/** Anything can be thrown, even what cannot be made a string. */
function describe(thrown: unknown): string {
  try {
    return String(messageOf(thrown));
  } catch {
    return "the check threw";
  }
}
