import { formatDuration } from "../codec/duration.js";
import { hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import { statusOfSignal } from "../runtime/program.js";
import { settlesWithin } from "../runtime/wait.js";
import { Host } from "./host.js";
import { ChangeHandler } from "./run/change-handler.js";
import { Child } from "./run/child.js";
import { allHealthy } from "./run/dependencies.js";
import { parseRunFlags, type RunPlan } from "./run/flags.js";
import { Listing } from "./run/listing.js";
import { inheritedDescriptors } from "./run/processes.js";
import { trapSignals } from "./signals.js";

/** Passed on at once. Servers give meanings of their own to all of these. */
const FORWARDED_SIGNALS: NodeJS.Signals[] = [
  "SIGHUP",
  "SIGQUIT",
  "SIGUSR1",
  "SIGUSR2",
  "SIGWINCH",
  "SIGALRM",
  "SIGCONT",
  "SIGTTIN",
  "SIGTTOU",
];
/** A shell's statuses for a command that it cannot start. */
const NOT_EXECUTABLE = 126;
const NOT_FOUND = 127;

export function run(argv: string[]): Promise<number> {
  return new Supervisor(parseRunFlags(argv)).run();
}

/** Ties the life of a command to its listing in the catalog. */
class Supervisor {
  readonly #plan: RunPlan;
  readonly #descriptors = inheritedDescriptors();
  readonly #listing: Listing;
  readonly #stopping = new AbortController();
  /** The first request to stop: a signal, `agent/leave`, or the agent's own end. */
  readonly #stopRequested: Promise<NodeJS.Signals>;
  #requestStop!: (signal: NodeJS.Signals) => void;
  #child: Child | undefined;

  constructor(plan: RunPlan) {
    this.#plan = plan;
    this.#listing = new Listing(plan);
    this.#stopRequested = new Promise((resolve) => (this.#requestStop = resolve));
    void this.#stopRequested.then(() => this.#stopping.abort());
    void trapSignals().stop.then(this.#requestStop);
    for (const signal of FORWARDED_SIGNALS) process.on(signal, () => this.#child?.signal(signal));
    // It is the stop signal of some images, so it must not be lost while there is no command to take it.
    process.on("SIGQUIT", () => this.#child ?? this.#requestStop("SIGQUIT"));
  }

  async run(): Promise<number> {
    const leave = async (): Promise<void> => this.#requestStop("SIGTERM");
    const host = await Host.start(() => this.#listing.load(), { logTo: "stderr", leave });
    let agentFailure: Error | undefined;
    void host.ended.then((failure) => {
      agentFailure = failure;
      this.#requestStop("SIGTERM");
    });
    if (process.pid === 1)
      host.log.warn({}, "as PID 1, tsagent cannot reap orphaned processes: use docker run --init, or tini");

    const handler = new ChangeHandler(host.agent, this.#plan.watch, this.#plan.onChange);
    try {
      const status = await this.#runCommand(host, handler);
      if (agentFailure) throw agentFailure;
      return status;
    } finally {
      handler.stop();
      await host.stop({ leave: true });
    }
  }

  async #runCommand(host: Host, handler: ChangeHandler): Promise<number> {
    const { signal } = this.#stopping;
    // A handler that is still running must not hold up a stop.
    const stopHandler = (): void => handler.stop();
    signal.addEventListener("abort", stopHandler);
    await this.#awaitDependencies(host);
    try {
      this.#child = await handler.startCommand(() => {
        signal.throwIfAborted();
        signal.removeEventListener("abort", stopHandler);
        return Child.start(this.#plan.command, this.#descriptors);
      });
    } catch (error) {
      if (signal.aborted) return statusOfSignal(await this.#stopRequested);
      host.log.error({ error: messageOf(error) }, "the command cannot be started");
      return hasCode(error, "NOT_FOUND") ? NOT_FOUND : NOT_EXECUTABLE;
    }
    return this.#supervise(host, this.#child);
  }

  /** Also returns when asked to stop. */
  async #awaitDependencies({ agent, log }: Host): Promise<void> {
    const { waitFor, waitTimeoutMs } = this.#plan;
    if (waitFor.length === 0) return;
    log.info({ services: waitFor.join() }, "holding the command until these are healthy");
    const missing = new Set(waitFor);
    const healthy = allHealthy(agent, missing, this.#stopping.signal);
    if (await settlesWithin(agent.context.clock, waitTimeoutMs ?? Infinity, healthy)) return;
    const reason = agent.notReadyReason();
    throw new TsagentError(
      "TIMEOUT",
      `no healthy instance of ${[...missing].join(" or ")} after ${formatDuration(waitTimeoutMs!)}${reason ? `: ${reason}` : ""}`,
    );
  }

  async #supervise({ agent, log }: Host, child: Child): Promise<number> {
    const { clock } = agent.context;
    const { drainMs, stopTimeoutMs } = this.#plan;
    log.info({ pid: child.pid }, "the command is running");
    await this.#listing.open(agent).catch((error: unknown) => {
      log.error({ error: messageOf(error) }, "the services cannot be registered");
    });

    const cause = await Promise.race([child.exited, this.#stopRequested]);
    if (typeof cause === "string") log.info({ signal: cause }, "stopping");
    await agent.withdraw();
    if (typeof cause === "string") {
      if (agent.local.services.size > 0) await settlesWithin(clock, drainMs, child.exited);
      child.signal(cause);
    }
    if (!(await child.finish(clock, stopTimeoutMs)))
      log.warn(
        { timeout: formatDuration(stopTimeoutMs) },
        "the command did not stop in time, and was killed",
      );
    const status = await child.exited;
    log.info({ status }, "the command has ended");
    return status;
  }
}
