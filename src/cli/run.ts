import type { Agent } from "../agent/agent.js";
import { formatDuration } from "../codec/duration.js";
import { hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import { statusOfSignal } from "../runtime/program.js";
import { emitRealTimeSignals } from "../runtime/real-time-signals.js";
import { settlesWithin } from "../runtime/wait.js";
import { RenderedFile } from "../templates/rendered-file.js";
import { Host } from "./host.js";
import { Child } from "./run/child.js";
import { DeferredServices } from "./run/deferred-services.js";
import { allHealthy } from "./run/dependencies.js";
import { Drain } from "./run/drain.js";
import { FORWARDED_SIGNALS, parseRunFlags, type RunPlan } from "./run/flags.js";
import { Follower } from "./run/follower.js";
import { Listing } from "./run/listing.js";
import { inheritedDescriptors } from "./run/processes.js";
import { trapSignals } from "./signals.js";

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
  readonly #services: DeferredServices;
  readonly #stopping = new AbortController();
  /** The first request to stop: a signal, `agent/leave`, or the agent's own end. */
  readonly #stopRequested: Promise<NodeJS.Signals>;
  #requestStop!: (signal: NodeJS.Signals) => void;
  #listing!: Listing;
  #running: { child: Child; drain: Drain } | undefined;

  constructor(plan: RunPlan) {
    this.#plan = plan;
    this.#services = new DeferredServices(plan);
    this.#stopRequested = new Promise((resolve) => (this.#requestStop = resolve));
    void this.#stopRequested.then(() => this.#stopping.abort());
    void trapSignals().stop.then(this.#requestStop);
    for (const signal of FORWARDED_SIGNALS) process.on(signal, () => this.#forward(signal));
    emitRealTimeSignals();
  }

  async run(): Promise<number> {
    // Before joining, so that a mistake in a template leaves no trace in the pool.
    const files = await Promise.all(this.#plan.templates.map((paths) => RenderedFile.load(paths)));
    const host = await Host.start(() => this.#services.load(), {
      logTo: "stderr",
      prepare: (agent) => (this.#listing = new Listing(agent, !this.#plan.listsAtStart)),
      leave: async () => this.#requestStop("SIGTERM"),
    });
    let agentFailure: Error | undefined;
    void host.ended.then((failure) => {
      agentFailure = failure;
      this.#requestStop("SIGTERM");
    });
    if (process.pid === 1)
      host.log.warn(
        {},
        "as PID 1, tsagent cannot reap orphaned processes: use docker run --init, or the single executable",
      );

    const follower = new Follower(host.agent, this.#plan, files);
    try {
      const status = await this.#runCommand(host.agent, follower);
      if (agentFailure) throw agentFailure;
      return status;
    } finally {
      follower.stop();
      await host.stop({ leave: true });
    }
  }

  #forward(signal: NodeJS.Signals): void {
    if (!this.#plan.drainSignals.includes(signal)) this.#running?.child.signal(signal);
    else if (this.#running) void this.#running.drain.handle(signal);
    // With no command to decide what it means, it is taken as the image's stop signal.
    else this.#requestStop(signal);
  }

  async #runCommand(agent: Agent, follower: Follower): Promise<number> {
    const { signal } = this.#stopping;
    const { log } = agent.context;
    await this.#holdCommand(agent, follower).catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
    if (signal.aborted) return statusOfSignal(await this.#stopRequested);
    let child: Child;
    try {
      child = await Child.start(this.#plan.command, this.#descriptors);
    } catch (error) {
      log.error({ error: messageOf(error) }, "the command cannot be started");
      return hasCode(error, "NOT_FOUND") ? NOT_FOUND : NOT_EXECUTABLE;
    }
    void follower.follow(child);
    return this.#supervise(agent, child);
  }

  /** Waits for `--wait-for`, and then for the command's configuration. Also ends when asked to stop. */
  async #holdCommand(agent: Agent, follower: Follower): Promise<void> {
    const { clock, log } = agent.context;
    const { signal } = this.#stopping;
    const { waitFor, watch, templates, waitTimeoutMs = Infinity } = this.#plan;
    const missing = new Set(waitFor);
    const getReady = async (): Promise<void> => {
      if (waitFor.length > 0) {
        log.info({ services: waitFor.join() }, "holding the command until these are healthy");
        await allHealthy(agent, missing, signal);
      }
      if (watch.length + templates.length > 0) log.info({}, "holding the command until it is configured");
      await follower.prepare();
    };
    // A handler that is still running must not hold up a stop.
    const ready = Promise.race([getReady(), this.#stopRequested]);
    if (await settlesWithin(clock, waitTimeoutMs, ready)) return void (await ready);
    const after = `after ${formatDuration(waitTimeoutMs)}`;
    const problem =
      missing.size > 0
        ? `no healthy instance of ${[...missing].join(" or ")} ${after}`
        : `the command is not configured ${after}: ${follower.waitingFor}`;
    const reason = agent.notReadyReason();
    throw new TsagentError("TIMEOUT", reason ? `${problem}: ${reason}` : problem);
  }

  async #supervise(agent: Agent, child: Child): Promise<number> {
    const { clock, log } = agent.context;
    const { drainMs, stopTimeoutMs } = this.#plan;
    const drain = new Drain(agent.context, this.#plan, this.#listing, child);
    this.#running = { child, drain };
    log.info({ pid: child.pid }, "the command is running");
    // Not awaited: it takes effect at once, and the disk must not hold up the news of the command's end.
    this.#services.register(agent).catch((error: unknown) => {
      log.error({ error: messageOf(error) }, "the services cannot be registered");
    });
    this.#listing.open(child.pid);

    const cause = await Promise.race([child.exited, this.#stopRequested]);
    drain.close();
    this.#listing.close();
    if (typeof cause === "string") {
      log.info({ signal: cause }, "stopping");
      await agent.withdraw();
      if (agent.local.services.size > 0) await settlesWithin(clock, drainMs, child.exited);
      child.signal(cause);
    } else {
      await agent.withdraw();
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
