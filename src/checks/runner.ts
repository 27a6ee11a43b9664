import type { ConnectionOptions } from "node:tls";
import type { CheckResult, NamedCheck, Source } from "../catalog/definitions.js";
import { same } from "../catalog/entries.js";
import type { LocalState } from "../catalog/local-state.js";
import type { Journal } from "../store/journal.js";
import type { Tokens } from "../acl/tokens.js";
import { validateStatus } from "../catalog/validate.js";
import type { Watches } from "../discovery/watches.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { merge } from "../runtime/merge.js";
import { startLocalAlias, startRemoteAlias } from "./alias.js";
import { startPeriodicCheck } from "./periodic.js";
import { capOutput, TtlCheck } from "./ttl.js";

export interface RunnerOptions {
  local: LocalState;
  watches: Watches;
  tokens: Tokens;
  ttlJournal: Journal | undefined;
  outputMaxSize: number;
  agentTls?: () => ConnectionOptions;
}

interface StoredResult extends CheckResult {
  /** Unix milliseconds. */
  expires: number;
}

interface Running {
  definition: NamedCheck;
  stop: Cancel;
  ttl?: TtlCheck;
}

/** Runs each check of local state in the way of its kind, and records the results there. */
export class CheckRunner {
  readonly #context: Context;
  readonly #options: RunnerOptions;
  readonly #running = new Map<string, Running>();
  /** An earlier run's results. Each serves once, so a check that was removed meanwhile starts afresh. */
  readonly #restorable: Map<string, unknown>;
  #storeFailing = false;

  constructor(context: Context, options: RunnerOptions) {
    this.#context = context;
    this.#options = options;
    this.#restorable = new Map(options.ttlJournal?.entries);
  }

  /** A check that has not changed runs on undisturbed, so registering it again is no heartbeat. */
  start(definition: NamedCheck, source: Source): void {
    const old = this.#running.get(definition.id);
    if (old && same(old.definition, definition)) return;
    old?.stop();
    const report = (result: CheckResult): void => this.#options.local.recordResult(definition.id, result);
    const { probe } = definition;
    if (probe.kind !== "ttl") {
      this.#running.set(definition.id, { definition, stop: this.#startPolled(definition, source, report) });
      return;
    }
    const ttl = new TtlCheck(this.#context.clock, probe.ttlMs, report);
    this.#running.set(definition.id, { definition, ttl, stop: () => ttl.stop() });
    this.#restore(definition.id, ttl);
  }

  remove(id: string): void {
    const running = this.#running.get(id);
    running?.stop();
    this.#running.delete(id);
    if (running?.ttl) void this.#store(id, null);
  }

  /** Drops the stored results of checks that are gone and whose time is up. */
  pruneStored(): void {
    for (const [id, stored] of this.#options.ttlJournal?.entries ?? []) {
      if (!((stored as StoredResult).expires > this.#context.clock.wallNow())) void this.#store(id, null);
    }
  }

  /** A heartbeat. It resolves once the result would survive our crash. `leftMs` is for one that is replayed. */
  async update(id: string, { status, output }: CheckResult, leftMs?: number): Promise<void> {
    const running = this.#running.get(id);
    if (!running?.ttl) {
      throw new TsagentError(
        running ? "INVALID_ARGUMENT" : "NOT_FOUND",
        running
          ? `CheckID ${JSON.stringify(id)} does not have associated TTL`
          : `Unknown check ${JSON.stringify(id)}`,
      );
    }
    validateStatus(status);
    if (typeof output !== "string")
      throw new TsagentError("INVALID_ARGUMENT", "a check's output must be a string");
    const maxBytes = Math.min(this.#options.outputMaxSize, running.definition.outputMaxSize || Infinity);
    const result = { status, output: capOutput(output, maxBytes) };
    this.#context.counters.add("check_heartbeats");
    leftMs = Math.min(leftMs ?? Infinity, running.ttl.ttlMs);
    running.ttl.update(result, leftMs);
    if (!this.#options.ttlJournal) return;
    await this.#store(
      id,
      merge(result, {
        expires: Math.round(this.#context.clock.wallNow() + leftMs),
      }),
    );
  }

  close(): void {
    for (const { stop } of this.#running.values()) stop();
    this.#running.clear();
  }

  #startPolled(definition: NamedCheck, source: Source, report: (result: CheckResult) => void): Cancel {
    const { local, watches, tokens, outputMaxSize, agentTls } = this.#options;
    const { probe } = definition;
    if (probe.kind === "maintenance") return () => {};
    if (probe.kind !== "alias")
      return startPeriodicCheck(this.#context, definition, { outputMaxSize, agentTls }, report);
    if (!probe.node) return startLocalAlias(this.#context.clock, local, definition, probe.service!, report);
    const token = { get: () => tokens.forRegistration(definition.token, source), changed: tokens.changed };
    return startRemoteAlias(watches, { node: probe.node, service: probe.service }, token, report);
  }

  #restore(id: string, ttl: TtlCheck): void {
    const stored = this.#restorable.get(id) as StoredResult | undefined;
    this.#restorable.delete(id);
    // No more than one TTL, in case the wall clock was set back meanwhile.
    const leftMs = stored ? Math.min(ttl.ttlMs, stored.expires - this.#context.clock.wallNow()) : 0;
    if (stored && leftMs > 0) ttl.update({ status: stored.status, output: stored.output }, leftMs);
  }

  /** Never fails: a full disk is no reason to take a healthy service out. */
  async #store(id: string, stored: StoredResult | null): Promise<void> {
    try {
      await this.#options.ttlJournal?.commit([[id, stored]]);
      this.#storeFailing = false;
    } catch (error) {
      if (!this.#storeFailing)
        this.#context.log.warn({ reason: messageOf(error) }, "TTL results are not being stored");
      this.#storeFailing = true;
    }
  }
}
