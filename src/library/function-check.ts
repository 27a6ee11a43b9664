import type { CheckResult, CheckStatus, NamedCheck } from "../catalog/definitions.js";
import { statusOfHttpCode } from "../checks/http-status.js";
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

/** The parts of a returned object that we read: our own result's, and those of the common HTTP clients' responses. */
interface Returned {
  status?: unknown;
  output?: unknown;
  ok?: unknown;
  statusCode?: unknown;
  statusText?: unknown;
  statusMessage?: unknown;
  body?: { cancel?(): Promise<void>; resume?(): void };
  resume?(): void;
}

function resultOf(value: unknown): CheckResult {
  const critical = (output: string): CheckResult => ({ status: "critical", output });
  if (value === false) return critical("the check returned false");
  if (typeof value === "string") return { status: "passing", output: value };
  // The tag is for errors from another realm, which fail `instanceof`.
  if (value instanceof Error || Object.prototype.toString.call(value) === "[object Error]")
    return critical(describe(value));

  const returned = (value ?? {}) as Returned;
  const { status, output = "" } = returned;
  if (STATUSES.includes(status)) return { status: status as CheckStatus, output: String(output) };
  const code = returned.statusCode ?? status;
  if (typeof code === "number" && code >= 100) return judgeResponse(code, returned);
  if (status !== undefined)
    return critical(`the check returned the status "${describe(status)}": use passing, warning or critical`);
  return returned.ok === false ? critical("the check returned ok: false") : { status: "passing", output: "" };
}

function judgeResponse(code: number, response: Returned): CheckResult {
  // An unread body would hold its connection open, one more with each run.
  response.body?.cancel?.().catch(() => {});
  response.body?.resume?.();
  response.resume?.();
  const reason = response.statusText ?? response.statusMessage ?? "";
  return { status: statusOfHttpCode(code), output: `HTTP ${code} ${String(reason)}`.trimEnd() };
}

/** Anything can be thrown, even what cannot be made a string. */
function describe(thrown: unknown): string {
  try {
    return String(messageOf(thrown));
  } catch {
    return "the check threw";
  }
}
