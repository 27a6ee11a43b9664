import type { CheckResult } from "../catalog/definitions.js";
import { SERF_HEALTH } from "../catalog/entries.js";
import type { HealthCheck, ServiceHealth, Uint64 } from "../rpc/types.js";
import type { Clock } from "../runtime/clock.js";
import { Latency } from "./latency.js";

/** One service on one node. */
export interface Instance {
  readonly node: string;
  readonly checkId: string;
  /** What its node holds, and so what everyone should see. */
  result: CheckResult;
  flippedAt: number;
  /** Since when the catalog has shown something else. */
  differsSince: number | undefined;
  /** The watchers that have yet to see the last flip. */
  readonly waitingWatchers: Set<Watcher>;
}

export interface Watcher {
  readonly checkId: string;
  /** By node name. */
  readonly awaited: Map<string, Instance>;
}

export interface TrackedNode {
  readonly name: string;
  readonly instances: Instance[];
  phase: "joining" | "serving" | "crashed" | "leaving" | "gone";
  /** Whether it stopped without leaving, so that the pool rightly finds it failed. */
  hasCrashed?: boolean;
  since: number;
  /** The catalog's serfHealth when it was last seen. */
  health: { passing: boolean; index: Uint64 | undefined } | undefined;
}

export interface Incident {
  /** An ISO time, to look up in the servers' logs. */
  at: string;
  node: string;
  what: string;
}

export const MAX_INCIDENTS = 20;
/** A crash gets this much longer than the deadline, because gossip's own timers take that long in a large pool. */
export const MAX_SUSPICION_MS = 60_000;

const shows = (check: HealthCheck | undefined, { status, output }: CheckResult): boolean =>
  check?.Status === status && check.Output === output;

/** Records what our nodes did, and compares it with what the servers then show. It does no I/O. */
export class Ledger {
  readonly joinToPassing = new Latency();
  readonly flipToWatcher = new Latency();
  readonly leaveToGone = new Latency();
  readonly crashToFailed = new Latency();
  falseFailures = 0;
  lostUpdates = 0;
  readonly ghosts = new Set<string>();
  /** The first few of those faults. */
  readonly incidents: Incident[] = [];
  readonly #clock: Clock;
  readonly #deadlineMs: number;
  readonly #nodes = new Map<string, TrackedNode>();
  /** By check ID, which is the same for a service on every node. */
  readonly #watchers = new Map<string, Set<Watcher>>();
  /** Instances whose last update is on its way: not yet seen by all, and not yet lost. */
  readonly #pending = new Set<Instance>();
  /** Nodes that may rightly be in the listing that is being read. */
  #expected = new Set<string>();
  /** When each node that was never listed began to leave. Its registration may still land, for a while. */
  readonly #unlisted = new Map<string, number>();
  #flips = 0;

  constructor(clock: Clock, deadlineMs: number) {
    this.#clock = clock;
    this.#deadlineMs = deadlineMs;
  }

  /** Whether every update has either arrived or been counted as lost. */
  get settled(): boolean {
    return this.#pending.size === 0;
  }

  /** Nodes that have neither gone from the catalog nor been counted as ghosts. */
  get trackedCount(): number {
    return this.#nodes.size;
  }

  /** Whether the pool has yet to notice a crash. */
  get awaitsCrash(): boolean {
    return [...this.#nodes.values()].some(({ phase }) => phase === "crashed");
  }

  /** The age of the oldest flip that a watcher has yet to see. */
  longestWaitMs(): number {
    const awaited = [...this.#pending].filter(({ waitingWatchers }) => waitingWatchers.size > 0);
    return awaited.reduce((longest, { flippedAt }) => Math.max(longest, this.#clock.now() - flippedAt), 0);
  }

  /** A node is starting, with these checks passing. */
  track(name: string, checkIds: string[]): TrackedNode {
    const now = this.#clock.now();
    const instances = checkIds.map((checkId): Instance => ({
      node: name,
      checkId,
      result: { status: "passing", output: "" },
      flippedAt: now,
      differsSince: now,
      waitingWatchers: new Set(),
    }));
    const tracked: TrackedNode = { name, instances, phase: "joining", since: now, health: undefined };
    for (const instance of instances) this.#pending.add(instance);
    this.#nodes.set(name, tracked);
    this.#expected.add(name);
    return tracked;
  }

  /** A flip on top of one that is still on its way could rightly be merged with it, and hide a loss. */
  canFlip(instance: Instance): boolean {
    return instance.differsSince === undefined && instance.waitingWatchers.size === 0;
  }

  /** Gives the instance its next result. The output tells this flip from every other. */
  flip(instance: Instance): void {
    const status = instance.result.status === "passing" ? "critical" : "passing";
    this.#flips++;
    instance.result = { status, output: `flip ${this.#flips}` };
    instance.flippedAt = this.#clock.now();
    instance.differsSince = instance.flippedAt;
    this.#pending.add(instance);
    for (const watcher of this.#watchers.get(instance.checkId) ?? []) {
      instance.waitingWatchers.add(watcher);
      watcher.awaited.set(instance.node, instance);
    }
  }

  /** Its updates that are still on their way need no longer arrive. */
  beginLeave(tracked: TrackedNode): void {
    for (const instance of tracked.instances) this.#dropPending(instance);
    tracked.phase = "leaving";
    tracked.since = this.#clock.now();
    if (tracked.health) return;
    // The catalog never listed this node, so there is no removal to time.
    this.#unlisted.set(tracked.name, tracked.since);
    this.#close(tracked);
  }

  /** Once the catalog has it failed, it counts as leaving: the run must then force it out. */
  crash(tracked: TrackedNode): void {
    this.beginLeave(tracked);
    tracked.hasCrashed = true;
    if (tracked.phase === "leaving") tracked.phase = "crashed";
  }

  /** The watcher must see every flip from now on. */
  addWatcher(checkId: string): Watcher {
    const watcher = { checkId, awaited: new Map() };
    this.#watchers.set(checkId, (this.#watchers.get(checkId) ?? new Set<Watcher>()).add(watcher));
    return watcher;
  }

  removeWatcher(watcher: Watcher): void {
    this.#watchers.get(watcher.checkId)?.delete(watcher);
    for (const instance of watcher.awaited.values()) this.#stopAwaiting(watcher, instance);
  }

  sawService(watcher: Watcher, listed: readonly ServiceHealth[]): void {
    for (const { Node, Checks } of listed) {
      const instance = watcher.awaited.get(Node.Node);
      if (!instance || !Checks?.some((check) => shows(check, instance.result))) continue;
      this.flipToWatcher.record(this.#clock.now() - instance.flippedAt);
      this.#stopAwaiting(watcher, instance);
    }
  }

  /** All that the catalog holds of a node's health. */
  sawNode(tracked: TrackedNode, listed: readonly HealthCheck[]): void {
    if (tracked.phase === "gone") return;
    const now = this.#clock.now();
    const checks = new Map(listed.map((check) => [check.CheckID, check]));
    if (tracked.phase === "crashed" && checks.get(SERF_HEALTH)?.Status !== "passing") {
      this.crashToFailed.record(now - tracked.since);
      Object.assign(tracked, { phase: "leaving", since: now });
    }
    if (tracked.phase === "leaving" && listed.length === 0) {
      if (!tracked.hasCrashed) this.leaveToGone.record(now - tracked.since);
      return this.#close(tracked);
    }
    if (tracked.hasCrashed) return;
    this.#sawHealth(tracked, checks.get(SERF_HEALTH));
    if (tracked.phase === "leaving") return;

    for (const instance of tracked.instances) {
      if (shows(checks.get(instance.checkId), instance.result)) {
        instance.differsSince = undefined;
        if (instance.waitingWatchers.size === 0) this.#pending.delete(instance);
      } else if (instance.differsSince === undefined) {
        instance.differsSince = now;
        this.#pending.add(instance);
      }
    }
    const isUp = tracked.health?.passing && tracked.instances.every((instance) => this.canFlip(instance));
    if (tracked.phase !== "joining" || !isUp) return;
    this.joinToPassing.record(now - tracked.since);
    tracked.phase = "serving";
  }

  /** Call before asking for the catalog's nodes. The result takes those of them that belong to this run. */
  beginAudit(): (listed: string[]) => void {
    const overdueBefore = this.#clock.now() - this.#deadlineMs;
    for (const [name, since] of this.#unlisted) if (since < overdueBefore) this.#unlisted.delete(name);
    const expected = new Set(this.#unlisted.keys());
    this.#expected = expected;
    // A node that is overdue to leave counts as a ghost here too, because no sweep follows the run's last audit.
    for (const { name, phase, since } of this.#nodes.values())
      if (phase !== "leaving" || since >= overdueBefore) expected.add(name);
    return (listed) => {
      for (const name of listed) {
        if (expected.has(name)) continue;
        this.#noteGhost(name, `${this.#nodes.has(name) ? "still" : "back"} in the catalog`);
      }
    };
  }

  /** Counts whatever is past its deadline. */
  sweep(): void {
    const overdueBefore = this.#clock.now() - this.#deadlineMs;
    for (const instance of this.#pending) {
      const since = instance.waitingWatchers.size > 0 ? instance.flippedAt : instance.differsSince!;
      if (since >= overdueBefore) continue;
      this.lostUpdates++;
      const where = instance.differsSince === undefined ? "a watcher" : "the catalog";
      this.#note(instance.node, `${where} does not show ${instance.checkId} as ${instance.result.status}`);
      this.#dropPending(instance);
    }
    for (const tracked of this.#nodes.values()) {
      if (tracked.phase === "crashed" && tracked.since < overdueBefore - MAX_SUSPICION_MS)
        tracked.phase = "leaving";
      if (tracked.phase !== "leaving" || tracked.since >= overdueBefore) continue;
      this.#noteGhost(tracked.name, "still in the catalog");
      this.#close(tracked);
    }
  }

  #sawHealth(tracked: TrackedNode, check: HealthCheck | undefined): void {
    const before = tracked.health;
    if (!before && !check) return;
    const passing = check?.Status === "passing";
    // A new index under the same status is a failure that was over before we looked.
    const failed = passing
      ? before?.passing && check.ModifyIndex !== before.index
      : (before?.passing ?? true);
    if (failed) {
      this.falseFailures++;
      this.#note(
        tracked.name,
        `${check ? "marked as failed" : "dropped from the catalog"} while ${tracked.phase}`,
      );
    }
    tracked.health = { passing, index: check?.ModifyIndex };
  }

  #noteGhost(node: string, where: string): void {
    if (!this.ghosts.has(node)) this.#note(node, `${where} after leaving`);
    this.ghosts.add(node);
  }

  #note(node: string, what: string): void {
    const at = new Date(this.#clock.wallNow()).toISOString();
    if (this.incidents.length < MAX_INCIDENTS) this.incidents.push({ at, node, what });
  }

  #stopAwaiting(watcher: Watcher, instance: Instance): void {
    watcher.awaited.delete(instance.node);
    instance.waitingWatchers.delete(watcher);
    if (this.canFlip(instance)) this.#pending.delete(instance);
  }

  #dropPending(instance: Instance): void {
    for (const watcher of instance.waitingWatchers) this.#stopAwaiting(watcher, instance);
    this.#pending.delete(instance);
  }

  #close(tracked: TrackedNode): void {
    tracked.phase = "gone";
    this.#nodes.delete(tracked.name);
  }
}
