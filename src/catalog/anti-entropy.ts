import type { Tokens } from "../acl/tokens.js";
import type { Caller } from "../rpc/caller.js";
import { isRefusal } from "../rpc/server-errors.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import { merge } from "../runtime/merge.js";
import { settlesWithin } from "../runtime/wait.js";
import {
  adoptFromCatalog,
  type Difference,
  findDifferences,
  readRemoteState,
  type RemoteState,
} from "./compare.js";
import { SERF_HEALTH } from "./entries.js";
import type { LocalState } from "./local-state.js";
import {
  type Effect,
  type Event,
  next,
  progressOf,
  type Sighting,
  type State,
  type Trigger,
} from "./sync-machine.js";
import { CatalogWriter } from "./writer.js";

/** Each of the two steps of withdrawing. When the leader hears that we left, it removes whatever remains. */
const WITHDRAW_STEP_MS = 750;

const leaving = (): TsagentError => new TsagentError("CLOSED", "the agent is leaving");

const NOTHING: RemoteState = { node: undefined, services: new Map(), checks: new Map() };

export interface AntiEntropyOptions {
  caller: Caller;
  local: LocalState;
  tokens: Tokens;
  intervalMs: number;
  poolSize(): number;
  /** Has the leader compare our catalog entry with gossip now, rather than at its next pass. */
  promptLeader(): void;
}

/** Keeps the catalog equal to local state. sync-machine.ts decides what happens when, and this carries it out. */
export class AntiEntropy {
  readonly #context: Context;
  readonly #options: AntiEntropyOptions;
  readonly #writer: CatalogWriter;
  #state: State = { name: "paused" };
  #lastStep = Promise.resolve();
  #cancelTimer: Cancel | undefined;
  #isWakeQueued = false;

  constructor(context: Context, options: AntiEntropyOptions) {
    this.#context = context;
    this.#options = options;
    this.#writer = new CatalogWriter(context, options.caller, options.local, options.tokens);
    options.local.backlog.grew.on(() => this.#wakeSoon());
  }

  /** We write only between `resume` and `pause`, that is, while the pool holds our name. */
  resume(): void {
    this.#dispatch({ type: "resume" });
  }

  pause(reason: TsagentError): void {
    this.#dispatch({ type: "pause", reason });
  }

  /** After the pool held us dead: compares now, and again in case the leader has yet to act on our absence. */
  compareAfterReturn(): void {
    this.#dispatch({ type: "refuted" });
  }

  /** Compares at a random moment, later in a large pool, so that its members do not all ask at once. */
  compareWithin(ms: number): void {
    this.#dispatch({ type: "compareBy", at: this.#context.clock.now() + this.#stagger(ms) });
  }

  stop(): void {
    this.#dispatch({ type: "stop", reason: leaving() });
  }

  /** Stops new writes for good, lets those in flight end, then takes our services out of the catalog. */
  async withdraw(): Promise<void> {
    const { clock, log } = this.#context;
    const holdsName = "schedule" in this.#state;
    this.stop();
    if (holdsName) {
      await settlesWithin(clock, WITHDRAW_STEP_MS, this.#lastStep);
      const deadline = clock.now() + WITHDRAW_STEP_MS;
      const removing = this.#writer
        .removeAllServices(() => clock.now() < deadline)
        .catch((error: unknown) =>
          log.warn({ reason: messageOf(error) }, "leaving our services to the leader"),
        );
      await settlesWithin(clock, WITHDRAW_STEP_MS, removing);
    }
    this.#options.local.backlog.close(leaving());
  }

  #dispatch(trigger: Trigger): void {
    const { state, effects } = next(this.#state, merge(trigger, { now: this.#context.clock.now() }) as Event);
    this.#state = state;
    if (!this.#isWaiting()) this.#cancelTimer?.();
    this.#options.local.backlog.setProgress(progressOf(state));
    for (const effect of effects) this.#perform(effect);
  }

  #perform(effect: Effect): void {
    const { clock, log, counters } = this.#context;
    switch (effect.type) {
      case "compare":
        return this.#startStep(this.#compare(effect));
      case "write":
        return this.#startStep(this.#write());
      case "wakeAt":
        this.#cancelTimer?.();
        if (effect.at <= clock.now()) return this.#wakeSoon();
        this.#cancelTimer = clock.after(effect.at - clock.now(), () => this.#wakeSoon());
        return;
      case "promptLeader":
        return this.#options.promptLeader();
      case "reportFailure":
        counters.add("catalog_sync_failures");
        if (effect.isNew) log.warn({ reason: effect.cause.message }, "catalog sync is held up");
        return;
      case "reportRecovery":
        return log.info({}, "catalog sync works again");
    }
  }

  #isWaiting(): boolean {
    return this.#state.name === "idle" || this.#state.name === "backingOff";
  }

  /** In a microtask, so that changes made together, such as a service and its checks, go out together. */
  #wakeSoon(): void {
    if (this.#isWakeQueued || !this.#isWaiting()) return;
    this.#isWakeQueued = true;
    void Promise.resolve().then(() => {
      this.#isWakeQueued = false;
      const state = this.#state;
      // Finding the first due change reads the whole backlog, which an outage can make long.
      const isEarly = state.name === "backingOff" && this.#context.clock.now() < state.retryAt;
      this.#dispatch({ type: "wake", writeAt: isEarly ? 0 : this.#writer.firstDueAt() });
    });
  }

  #startStep(step: Promise<Trigger>): void {
    this.#lastStep = step.then(
      (outcome) => this.#dispatch(outcome),
      (error: unknown) => {
        const cause = error instanceof TsagentError ? error : new TsagentError("INTERNAL", messageOf(error));
        this.#dispatch({ type: "failed", cause, jitter: this.#context.random() });
      },
    );
  }

  async #write(): Promise<Trigger> {
    await this.#writer.writeDue(() => this.#state.name === "writing");
    return { type: "wrote" };
  }

  async #compare({ allowStale, reportDrift }: Effect & { type: "compare" }): Promise<Trigger> {
    const { clock, log, counters } = this.#context;
    const { local, intervalMs } = this.#options;
    const periodicAt = clock.now() + intervalMs + this.#stagger(intervalMs);
    try {
      return {
        type: "compared",
        periodicAt,
        sighting: await this.#queueDifferences(allowStale, reportDrift),
      };
    } catch (error) {
      if (!isRefusal(error) && !hasCode(error, "LIMIT_EXCEEDED")) throw error;
      const problem = isRefusal(error)
        ? "the agent token cannot read the catalog"
        : "cannot read the catalog";
      log.warn({ reason: messageOf(error) }, `${problem}: writing every service`);
      this.#writer.noteRead(undefined);
      // The services' own tokens may still be good. If the catalog had lost one, no write of its checks could succeed.
      for (const difference of findDifferences(local, NOTHING)) {
        if (difference.kind !== "node") local.backlog.add(difference);
      }
      return { type: "compared", periodicAt, sighting: "unreadable" };
    } finally {
      counters.add("catalog_comparisons");
    }
  }

  async #queueDifferences(allowStale: boolean, reportDrift: boolean): Promise<Sighting> {
    const { caller, local, tokens } = this.#options;
    const query = { Node: local.node.Node, Token: tokens.forAgent(), AllowStale: allowStale };
    const remote = await readRemoteState(caller, query);
    if (this.#state.name !== "comparing") return "unreadable";

    adoptFromCatalog(local, remote);
    const differences = findDifferences(local, remote);
    if (allowStale && differences.length > 0) return this.#queueDifferences(false, reportDrift);
    this.#writer.noteRead(remote);
    for (const difference of differences) {
      if (reportDrift) this.#reportDrift(difference);
      local.backlog.add(difference, { removal: difference.removal });
    }
    if (remote.checks.has(SERF_HEALTH)) return "member";
    return remote.node ? "withoutSerfHealth" : "absent";
  }

  #reportDrift({ kind, id, how }: Difference): void {
    const { log, counters } = this.#context;
    const { local, tokens } = this.#options;
    // Reads are filtered in silence, so under ACLs a service that looks missing may only be hidden from us.
    const maybeHidden = how === "missing" && kind !== "node" && tokens.forAgent() !== "";
    const fields = { [kind]: id || local.node.Node, drift: how };
    if (maybeHidden)
      return log.info(fields, "missing from the catalog, or hidden from the agent token: writing it");
    counters.add("catalog_drift");
    log.warn(fields, "the catalog had drifted from local state: restoring it");
  }

  /** Consul's scale (`ae.scaleFactor`): 1 up to 128 members, and 1 more for each doubling. */
  #stagger(ms: number): number {
    const scale = 1 + Math.max(0, Math.ceil(Math.log2(this.#options.poolSize() / 128)));
    return this.#context.random() * ms * scale;
  }
}
