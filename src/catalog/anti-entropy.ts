import type { Caller } from "../rpc/caller.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import { backoffMs } from "../runtime/random.js";
import { settlesWithin } from "../runtime/wait.js";
import type { Change } from "./backlog.js";
import {
  adoptFromCatalog,
  type Difference,
  findDifferences,
  readRemoteState,
  type RemoteState,
} from "./compare.js";
import { SERF_HEALTH } from "./entries.js";
import type { LocalState } from "./local-state.js";
import type { Tokens } from "../acl/tokens.js";
import { CatalogMoved, CatalogWriter, isRefusal } from "./writer.js";

/** The leader lists a new member within milliseconds, so the first retries after a join come quickly. */
const FIRST_LISTING_BACKOFF_MS = 4;
const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5_000;
/** How long our node may be missing before we prompt the leader, and the least time between two prompts. */
const PROMPT_AFTER_MS = 2_000;
const PROMPT_EVERY_MS = 30_000;
/** A write that timed out, or the leader's removal of a node that had left, may still land over newer writes. */
const LATE_WRITE_MS = 15_000;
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

/** Keeps the catalog equal to local state: writes changes at once, compares now and then, one step at a time. */
export class AntiEntropy {
  readonly #context: Context;
  readonly #options: AntiEntropyOptions;
  readonly #writer: CatalogWriter;
  #active = false;
  #stopped = false;
  #running: Promise<void> | undefined;
  #cancelWake: Cancel | undefined;
  #compareAt = 0;
  #retryAt = 0;
  #failures = 0;
  #recheckAt = 0;
  #promptAt: number | undefined;
  /** Set once a comparison has found our node. Until then, differences are an earlier run's and no drift. */
  #established = false;

  constructor(context: Context, options: AntiEntropyOptions) {
    this.#context = context;
    this.#options = options;
    this.#writer = new CatalogWriter(context, options.caller, options.local, options.tokens);
    options.local.backlog.grew.on(() => this.#wake());
  }

  /** We write only between `resume` and `pause`, that is, while the pool holds our name. */
  resume(): void {
    if (this.#stopped || this.#active) return;
    this.#active = true;
    this.#established = false;
    this.#options.local.backlog.obstacle = undefined;
    this.#options.local.backlog.catchingUp = true;
    this.compareAfterReturn();
  }

  /** After we were out of the pool: now, and again in case the leader has yet to act on our absence. */
  compareAfterReturn(): void {
    this.#recheckAt = this.#context.clock.now() + LATE_WRITE_MS;
    this.compareWithin(0);
  }

  pause(reason: TsagentError): void {
    if (this.#stopped) return;
    this.#active = false;
    this.#options.local.backlog.obstacle = reason;
    this.#cancelWake?.();
  }

  /** Compares at a random moment, later in a large pool, so that its members do not all ask at once. */
  compareWithin(ms: number): void {
    this.#compareAt = Math.min(this.#compareAt, this.#context.clock.now() + this.#stagger(ms));
    this.#retryAt = Math.min(this.#retryAt, this.#compareAt);
    this.#wake();
  }

  /** Stops new writes for good, lets those in flight end, then takes our services out of the catalog. */
  async withdraw(): Promise<void> {
    const wasActive = this.#active;
    this.stop();
    // The entries under our name are someone else's unless we hold that name.
    if (wasActive) await this.#removeServices();
    this.#options.local.backlog.close(leaving());
  }

  stop(): void {
    this.pause(leaving());
    this.#stopped = true;
  }

  async #removeServices(): Promise<void> {
    const { clock, log } = this.#context;
    const { local } = this.#options;
    if (this.#running) await settlesWithin(clock, WITHDRAW_STEP_MS, this.#running);

    const removals = local.backlog.changes().filter(({ kind, removal }) => kind === "service" && removal);
    for (const [id, { definition }] of local.services) {
      // It stays in the backlog for good, and its removal is no version of it that could end a wait for sync.
      local.backlog.add({ kind: "service", id });
      const removal = { token: definition.token };
      removals.push({ kind: "service", id, removal, sequence: 0, refusals: 0, retryAt: 0 });
    }
    const deadline = clock.now() + WITHDRAW_STEP_MS;
    const removing = this.#writer
      .remove(removals, () => clock.now() < deadline)
      .catch((error: unknown) =>
        log.warn({ reason: messageOf(error) }, "leaving our services to the leader"),
      );
    await settlesWithin(clock, WITHDRAW_STEP_MS, removing);
  }

  #wake(): void {
    if (!this.#active || this.#running) return;
    this.#cancelWake?.();
    // In a microtask, so that changes made together, such as a service and its checks, go out together.
    this.#running = Promise.resolve().then(() => this.#run());
  }

  async #run(): Promise<void> {
    const { clock } = this.#context;
    while (this.#active) {
      const now = clock.now();
      const candidates = now < this.#retryAt ? [] : this.#writer.candidates();
      const firstDueAt = candidates.reduce(
        (first, change) => Math.min(first, change.retryAt),
        this.#compareAt,
      );
      const dueAt = Math.max(this.#retryAt, firstDueAt);
      if (dueAt > now) {
        if (now >= this.#retryAt) this.#recover();
        // A retry may have changes waiting for it that were not listed above.
        this.#cancelWake = clock.after((now < this.#retryAt ? this.#retryAt : dueAt) - now, () =>
          this.#wake(),
        );
        break;
      }
      try {
        if (this.#compareAt <= now) await this.#compare();
        else await this.#push(candidates.filter((change) => change.retryAt <= now));
      } catch (error) {
        this.#fail(error);
      }
    }
    this.#running = undefined;
  }

  async #push(due: Change[]): Promise<void> {
    await this.#writer.write(due, () => this.#active);
    this.#recover();
  }

  async #compare(): Promise<void> {
    const { clock, log, counters } = this.#context;
    const { local, intervalMs } = this.#options;
    const periodicAt = clock.now() + intervalMs + this.#stagger(intervalMs);
    this.#compareAt = this.#recheckAt > clock.now() ? Math.min(this.#recheckAt, periodicAt) : periodicAt;
    try {
      // Any server may confirm that all is well. Only the leader's word makes us write.
      const mayBeStale = this.#established && this.#failures === 0 && local.backlog.size === 0;
      if (mayBeStale && this.#differences(await this.#read(true)).length === 0) return;
      for (const difference of this.#differences(await this.#read(false))) {
        this.#reportDrift(difference);
        local.backlog.add(difference, difference.removal);
      }
      this.#established ||= this.#promptAt === undefined;
    } catch (error) {
      if (!isRefusal(error)) throw error;
      log.warn({ reason: error.message }, "the agent token cannot read the catalog: writing every service");
      // They have tokens of their own, which may be good. A lost one would fail every write of its checks.
      for (const difference of findDifferences(local, NOTHING)) {
        if (difference.kind !== "node") local.backlog.add(difference);
      }
    } finally {
      counters.add("catalog_comparisons");
    }
  }

  #read(stale: boolean): Promise<RemoteState> {
    const { caller, local, tokens } = this.#options;
    return readRemoteState(caller, { Node: local.node.Node, Token: tokens.forAgent(), AllowStale: stale });
  }

  /** To be acted on in the same tick, before local state can change again. */
  #differences(remote: RemoteState): Difference[] {
    const { local } = this.#options;
    if (!this.#active) return [];
    this.#writer.nodeIndex = remote.node?.ModifyIndex ?? 1;
    if (remote.checks.has(SERF_HEALTH)) this.#promptAt = undefined;
    else if (remote.node) this.#noteUnlisted();
    adoptFromCatalog(local, remote);
    return findDifferences(local, remote);
  }

  #reportDrift({ kind, id, how }: Difference): void {
    if (!this.#established) return;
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

  #noteUnlisted(): void {
    const now = this.#context.clock.now();
    // Just after a join the leader is about to list us anyway.
    this.#promptAt ??= this.#established ? now : now + PROMPT_AFTER_MS;
    if (now >= this.#promptAt) {
      this.#promptAt = now + PROMPT_EVERY_MS;
      this.#options.promptLeader();
    }
    this.#compareAt = Math.min(this.#compareAt, this.#promptAt);
  }

  #recover(): void {
    if (!this.#active) return;
    const { backlog } = this.#options.local;
    if (backlog.obstacle && !(backlog.obstacle instanceof CatalogMoved)) {
      this.#context.log.info({}, "catalog sync works again");
    }
    backlog.obstacle = undefined;
    backlog.catchingUp = false;
    this.#failures = 0;
  }

  #fail(error: unknown): void {
    if (!this.#active) return;
    const { clock, random, log, counters } = this.#context;
    const { backlog } = this.#options.local;
    const cause = error instanceof TsagentError ? error : new TsagentError("INTERNAL", messageOf(error));
    if (cause instanceof CatalogMoved) {
      if (cause.nodeMissing) this.#noteUnlisted();
    } else {
      counters.add("catalog_sync_failures");
      if (cause.code !== backlog.obstacle?.code)
        log.warn({ reason: cause.message }, "catalog sync is held up");
      if (hasCode(error, "TIMEOUT", "CONNECTION_FAILED")) this.#recheckAt = clock.now() + LATE_WRITE_MS;
    }
    backlog.obstacle = cause;
    const firstMs = cause instanceof CatalogMoved ? FIRST_LISTING_BACKOFF_MS : FIRST_BACKOFF_MS;
    this.#retryAt = clock.now() + backoffMs(random, ++this.#failures, firstMs, MAX_BACKOFF_MS);
    // We no longer know what the catalog holds.
    this.#compareAt = 0;
  }

  /** Consul's scale: 1 up to 128 members, and 1 more for each doubling. */
  #stagger(ms: number): number {
    const scale = 1 + Math.max(0, Math.ceil(Math.log2(this.#options.poolSize() / 128)));
    return this.#context.random() * ms * scale;
  }
}
