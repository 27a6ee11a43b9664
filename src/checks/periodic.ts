import type { CheckDefinition, CheckResult, Probe } from "../catalog/definitions.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import type { Attempt, Outcome } from "./attempt.js";
import { Thresholds } from "./thresholds.js";

/** As in Consul, so that a mistyped interval cannot start runs without pause. */
const MIN_INTERVAL_MS = 1_000;
const DEFAULT_TIMEOUT_MS = 10_000;
const DEFAULT_SCRIPT_TIMEOUT_MS = 30_000;

type PeriodicProbe = Extract<Probe, { intervalMs: number }>;

/** `outputMaxSize` is the agent's cap, which a definition can only lower. */
export type PeriodicOptions = Pick<Attempt, "outputMaxSize" | "agentTls">;

/** Runs a check until it is cancelled. The interval counts from the end of one run, so runs never overlap. */
export function startPeriodicCheck(
  context: Context,
  definition: CheckDefinition,
  options: PeriodicOptions,
  report: (result: CheckResult) => void,
): Cancel {
  const { clock, random, log, counters } = context;
  const { probe } = definition;
  if (!("intervalMs" in probe)) throw new TsagentError("INTERNAL", `a ${probe.kind} check is not periodic`);
  if (probe.intervalMs < MIN_INTERVAL_MS)
    log.warn({ check: definition.id }, "a check's interval is below the minimum, so it runs every second");
  const intervalMs = Math.max(probe.intervalMs, MIN_INTERVAL_MS);
  const timeoutMs = timeoutOf(probe);
  const outputMaxSize = Math.min(options.outputMaxSize, definition.outputMaxSize || Infinity);
  const thresholds = new Thresholds(definition);
  let running: AbortController | undefined;
  let stopped = false;

  const runOnce = async (): Promise<void> => {
    const controller = new AbortController();
    running = controller;
    cancelTimer = clock.after(timeoutMs, () => controller.abort());
    const attempt = { ...options, clock, signal: controller.signal, timeoutMs, outputMaxSize };
    const outcome = await runProbe(probe, attempt).catch((error: unknown): Outcome => ({
      status: "critical",
      output: messageOf(error),
    }));
    cancelTimer();
    controller.abort();
    if (stopped) return;
    counters.add("check_runs");
    cancelTimer = clock.after(intervalMs, () => void runOnce());
    const status = outcome.immediate ? outcome.status : thresholds.record(outcome.status);
    if (status) report({ status, output: outcome.output });
    else log.debug({ check: definition.id, status: outcome.status }, "a check is short of its threshold");
  };

  // Staggered, so that checks that were registered together do not run together.
  let cancelTimer = clock.after(random() * intervalMs, () => void runOnce());
  return () => {
    stopped = true;
    cancelTimer();
    running?.abort();
  };
}

function timeoutOf({ kind, timeoutMs = 0 }: PeriodicProbe): number {
  if (timeoutMs > 0) return timeoutMs;
  return kind === "script" ? DEFAULT_SCRIPT_TIMEOUT_MS : DEFAULT_TIMEOUT_MS;
}

/** Each kind loads on first use, with the parts of Node that it needs. */
async function runProbe(probe: PeriodicProbe, attempt: Attempt): Promise<Outcome> {
  switch (probe.kind) {
    case "http":
      return (await import("./http.js")).checkHttp(probe, attempt);
    case "tcp":
      return (await import("./tcp.js")).checkTcp(probe, attempt);
    case "udp":
      return (await import("./udp.js")).checkUdp(probe, attempt);
    case "grpc":
      return (await import("./grpc.js")).checkGrpc(probe, attempt);
    case "h2ping":
      return (await import("./h2ping.js")).checkH2Ping(probe, attempt);
    case "script":
      return (await import("./script.js")).checkScript(probe, attempt);
  }
}
