import type { ConnectionOptions } from "node:tls";
import type { CheckResult, NamedCheck, Source } from "../catalog/definitions.js";
import { same } from "../catalog/entries.js";
import type { LocalState } from "../catalog/local-state.js";
import type { CacheFile } from "../store/cache-file.js";
import type { Tokens } from "../acl/tokens.js";
import { validateStatus } from "../catalog/validate.js";
import type { Watches } from "../discovery/watches.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { TsagentError } from "../runtime/errors.js";
import { Topic } from "../runtime/topic.js";
import { startLocalAlias, startRemoteAlias } from "./alias.js";
import { startPeriodicCheck } from "./periodic.js";
import { type LastResult, StoredResults } from "./stored-results.js";
import { capOutput, expiredAfter, TtlCheck } from "./ttl.js";

export interface RunnerOptions {
  local: LocalState;
  watches: Watches;
  tokens: Tokens;
  ttlJournal: CacheFile | undefined;
  outputMaxSize: number;
  agentTls?: () => ConnectionOptions;
}

interface Running {
  definition: NamedCheck;
  stop: Cancel;
  ttl?: TtlCheck;
}

/** Runs each check of local state in the way of its kind, and records the results there. */
export class CheckRunner {
  /** The ID of a check that has started, has changed its status or has had a heartbeat. */
  readonly progressed = new Topic<string>();
  readonly #context: Context;
  readonly #options: RunnerOptions;
  readonly #running = new Map<string, Running>();
  readonly #stored: StoredResults | undefined;

  constructor(context: Context, options: RunnerOptions) {
    this.#context = context;
    this.#options = options;
    this.#stored = options.ttlJournal && new StoredResults(context.clock, options.ttlJournal);
    options.local.changed.on(({ kind, id }) => {
      if (kind === "check") void this.#remember(id);
    });
  }

  /** What the data directory holds from the earlier run, the first time that it is asked. */
  takeStoredResult(definition: NamedCheck): LastResult | undefined {
    return this.#stored?.take(definition);
  }

  pruneStoredResults(): void {
    this.#stored?.prune();
  }

  lastResult(id: string): LastResult | undefined {
    const check = this.#options.local.checks.get(id);
    if (!check) return undefined;
    const { Status: status, Output: output } = check.entry;
    // A check that has had no result gets no deadline, or after a restart it would count as failing, and be reaped.
    const awaitsFirstResult = status === "critical" && !check.hasResult;
    return { status, output, deadline: awaitsFirstResult ? undefined : this.#running.get(id)?.ttl?.deadline };
  }

  /**
   * Puts a check into local state and runs it, going on from `earlier` if it ran before a restart. One that has not
   * changed runs on undisturbed, so registering it again is no heartbeat.
   */
  put(definition: NamedCheck, source: Source, earlier?: LastResult): void {
    const { id, probe } = definition;
    const { local } = this.#options;
    const { clock } = this.#context;
    const leftMs = (earlier?.deadline ?? -Infinity) - clock.now();
    const hasLapsed = earlier && probe.kind === "ttl" && leftMs <= 0 && earlier.status !== "critical";
    local.putCheck(definition, source, hasLapsed ? expiredAfter(earlier.output) : earlier);

    const old = this.#running.get(id);
    if (old && same(old.definition, definition)) return;
    old?.stop();
    if (probe.kind === "ttl") {
      const ttl = new TtlCheck(clock, probe.ttlMs, (result) => local.recordResult(id, result));
      // No more than one TTL, in case the wall clock was set back meanwhile.
      if (earlier && leftMs > 0) ttl.update(earlier, Math.min(leftMs, probe.ttlMs));
      this.#running.set(id, { definition, ttl, stop: () => ttl.stop() });
    } else {
      const report = (result: CheckResult): void => {
        local.recordResult(id, result);
        if (result.status !== "critical") local.confirm(definition.serviceId ?? "");
      };
      this.#running.set(id, { definition, stop: this.#startPolled(definition, source, report) });
    }
    void this.#remember(id);
  }

  remove(id: string): void {
    this.#running.get(id)?.stop();
    this.#running.delete(id);
    void this.#stored?.delete(id);
    this.#options.local.removeCheck(id);
  }

  /** A heartbeat. It resolves once a restart could no longer bring back an earlier result. */
  async update(id: string, { status, output }: CheckResult): Promise<void> {
    const running = this.#running.get(id);
    if (!running) throw new TsagentError("NOT_FOUND", `Unknown check ${JSON.stringify(id)}`);
    const { ttl, definition } = running;
    if (!ttl)
      throw new TsagentError(
        "INVALID_ARGUMENT",
        `CheckID ${JSON.stringify(id)} does not have associated TTL`,
      );
    validateStatus(status);
    if (typeof output !== "string")
      throw new TsagentError("INVALID_ARGUMENT", "a check's output must be a string");
    const maxBytes = Math.min(this.#options.outputMaxSize, definition.outputMaxSize || Infinity);
    this.#context.counters.add("check_heartbeats");
    ttl.update({ status, output: capOutput(output, maxBytes) });
    this.#options.local.confirm(definition.serviceId ?? "");
    await this.#remember(id);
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

  #remember(id: string): Promise<void> | undefined {
    const running = this.#running.get(id);
    if (!running) return undefined;
    this.progressed.emit(id);
    return this.#stored?.put(running.definition, this.lastResult(id)!);
  }
}
