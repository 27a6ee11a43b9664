import type { Agent } from "../../agent/agent.js";
import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { backoffMs } from "../../runtime/random.js";
import { sleep, waitFor } from "../../runtime/wait.js";
import { type Reading, Readings } from "../../templates/readings.js";
import type { RenderedFile } from "../../templates/rendered-file.js";
import { ChangeHandler } from "./change-handler.js";
import type { Child } from "./child.js";
import type { RunPlan } from "./flags.js";
import { wouldMishandle } from "./processes.js";

/** A burst of changes is over once there has been none for this long, or it has lasted for MAX_BURST_MS. */
const QUIET_MS = 300;
const MAX_BURST_MS = 2_000;
/** SIGHUP ends a command that has not yet set up its own signal handlers. */
const COMMAND_GRACE_MS = 1_000;
/** Every start has a short wait, until the agent has joined. */
const WARN_AFTER_MS = 1_000;
const FIRST_RETRY_MS = 1_000;
const MAX_RETRY_MS = 30_000;
/** Whoever reloads with one of these means the command to end, so it is drained first as at any stop. */
const STOP_SIGNALS = ["SIGTERM", "SIGINT"];

/** Keeps the command's configuration in step with the catalog, through `--template` and `--watch`. One step runs at a time. */
export class Follower {
  readonly #context: Context;
  readonly #plan: RunPlan;
  readonly #files: RenderedFile[];
  readonly #readings: Readings;
  readonly #watched: Map<string, Reading<"services">>;
  readonly #handler: ChangeHandler;
  readonly #stopping = new AbortController();
  /** The files that have changed since the command last read them. */
  readonly #unreloaded = new Set<string>();
  /** Why each file or watched service is not up to date. */
  readonly #waits = new Map<string, { reason: string; cancelWarning: Cancel }>();
  #hasNews = false;

  constructor({ context, watches }: Agent, plan: RunPlan, files: RenderedFile[]) {
    this.#context = context;
    this.#plan = plan;
    this.#files = files;
    this.#handler = new ChangeHandler(context, plan.onChange, this.#stopping.signal);
    this.#readings = new Readings(watches);
    this.#readings.changed.on(() => (this.#hasNews = true));
    this.#watched = new Map(plan.watch.map((name) => [name, this.#readings.open("services", name)]));
  }

  get waitingFor(): string {
    const reasons = [...this.#waits.values()].map(({ reason }) => reason);
    return reasons.join("; ") || "the first rendering or --on-change has not finished";
  }

  /** Resolves once every file is written and every watched service is handled. Rejects at the first failure. */
  async prepare(): Promise<void> {
    for (;;) {
      const [failure] = await this.#update();
      if (failure) throw failure;
      if (this.#waits.size === 0) return this.#unreloaded.clear();
      await this.#news();
    }
  }

  /** Goes on until `stop`. */
  async follow(child: Child): Promise<void> {
    const { clock, random } = this.#context;
    this.#handler.commandPid = child.pid;
    let failedRounds = 0;
    try {
      await sleep(clock, COMMAND_GRACE_MS, this.#stopping.signal);
      for (;;) {
        await this.#news(
          failedRounds ? backoffMs(random, failedRounds, FIRST_RETRY_MS, MAX_RETRY_MS) : undefined,
        );
        await this.#endOfBurst();
        const failures = await this.#update();
        await this.#attempt("reload", failures, () => this.#reload(child));
        failedRounds = failures.length > 0 ? failedRounds + 1 : 0;
        for (const failure of failures)
          this.#context.log.error({ error: messageOf(failure) }, "an update failed, and will be tried again");
      }
    } catch (error) {
      if (!this.#stopping.signal.aborted) throw error;
    }
  }

  /** Kills a handler that is running. */
  stop(): void {
    this.#stopping.abort();
    for (const { cancelWarning } of this.#waits.values()) cancelWarning();
    for (const reading of this.#watched.values()) reading.close();
    for (const file of this.#files) file.close();
  }

  /** Resolves to the failures. One of them does not hold up the other files and services. */
  async #update(): Promise<unknown[]> {
    const failures: unknown[] = [];
    this.#hasNews = false;
    for (const file of this.#files) await this.#attempt(file.path, failures, () => this.#render(file));
    for (const [service, reading] of this.#watched) {
      await this.#attempt(`--watch ${service}`, failures, async () => {
        if (reading.doubt) return `--watch ${service}: ${reading.doubt}`;
        await this.#handler.serviceChanged(service, reading);
        return undefined;
      });
    }
    return failures;
  }

  /** `step` resolves to what it has to wait for, if anything. That is logged if it lasts. */
  async #attempt(subject: string, failures: unknown[], step: () => Promise<string | void>): Promise<void> {
    const { clock, log } = this.#context;
    const { signal } = this.#stopping;
    signal.throwIfAborted();
    const problem = await step().catch((error: unknown) => void failures.push(error));
    signal.throwIfAborted();
    if (problem === this.#waits.get(subject)?.reason) return;
    this.#waits.get(subject)?.cancelWarning();
    this.#waits.delete(subject);
    if (!problem) return;
    const warn = (): void => log.warn({ reason: problem }, "an update has to wait");
    this.#waits.set(subject, { reason: problem, cancelWarning: clock.after(WARN_AFTER_MS, warn) });
  }

  async #render(file: RenderedFile): Promise<string | void> {
    const outcome = await file.update(this.#readings);
    if (typeof outcome === "object") return `${file.path}: ${outcome.held}`;
    if (outcome === "unchanged") return;
    this.#context.log.info({ file: file.path }, "rendered a template");
    this.#unreloaded.add(file.path);
  }

  async #reload(child: Child): Promise<void> {
    const { onChange, reloadSignal: signal } = this.#plan;
    if (this.#unreloaded.size === 0) return;
    if (signal && !STOP_SIGNALS.includes(signal) && wouldMishandle(child.pid, signal)) {
      const advice = "If it never will, choose another --reload-signal, or none";
      throw new TsagentError("UNSUPPORTED", `the command does not handle ${signal} yet. ${advice}`);
    }
    if (onChange) await this.#handler.filesChanged([...this.#unreloaded]);
    this.#unreloaded.clear();
    if (!signal) return;
    this.#context.log.info({ signal }, "reloading the command");
    if (STOP_SIGNALS.includes(signal)) process.kill(process.pid, signal);
    else child.signal(signal);
  }

  async #endOfBurst(): Promise<void> {
    const { clock } = this.#context;
    const deadline = clock.now() + MAX_BURST_MS;
    while (this.#hasNews && clock.now() < deadline) {
      this.#hasNews = false;
      await this.#news(Math.min(QUIET_MS, deadline - clock.now()));
    }
  }

  /** Resolves once there is news, or `timeoutMs` has passed. */
  #news(timeoutMs?: number): Promise<void> {
    return waitFor((resolve) => {
      if (this.#hasNews) resolve();
      const unsubscribe = this.#readings.changed.on(resolve);
      const cancelTimer = timeoutMs === undefined ? undefined : this.#context.clock.after(timeoutMs, resolve);
      return () => {
        unsubscribe();
        cancelTimer?.();
      };
    }, this.#stopping.signal);
  }
}
