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
  /** Those that have yet to see the last flip. */
  readonly unaware: Set<Watcher>;
}

export interface Watcher {
  readonly checkId: string;
  /** By node name. */
  readonly awaited: Map<string, Instance>;
}

export interface Account {
  readonly name: string;
  readonly instances: Instance[];
  phase: "joining" | "serving" | "leaving" | "gone";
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

const MAX_INCIDENTS = 20;

const shows = (check: HealthCheck | undefined, { status, output }: CheckResult): boolean =>
  check?.Status === status && check.Output === output;

/** What the nodes did, held against what the servers then showed. It does no I/O. */
export class Ledger {
  readonly joinToPassing = new Latency();
  readonly flipToWatcher = new Latency();
  readonly leaveToGone = new Latency();
  falseFailures = 0;
  lostUpdates = 0;
  readonly ghosts = new Set<string>();
  /** The first few of those faults. */
  readonly incidents: Incident[] = [];
  readonly #clock: Clock;
  readonly #deadlineMs: number;
  readonly #accounts = new Map<string, Account>();
  /** By check ID, which is the same for a service on every node. */
  readonly #watchers = new Map<string, Set<Watcher>>();
  /** Instances whose last update is on its way: not yet seen by all, and not yet lost. */
  readonly #pending = new Set<Instance>();
  /** Nodes that may rightly be in the listing that is being read. */
  #excused = new Set<string>();
  /** When each node began to leave that had not been listed yet. Its registration may have been on its way. */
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
  get openAccounts(): number {
    return this.#accounts.size;
  }

  /** A node is starting, with these checks passing. */
  open(name: string, checkIds: string[]): Account {
    const now = this.#clock.now();
    const instances = checkIds.map((checkId): Instance => ({
      node: name,
      checkId,
      result: { status: "passing", output: "" },
      flippedAt: now,
      differsSince: now,
      unaware: new Set(),
    }));
    const account: Account = { name, instances, phase: "joining", since: now, health: undefined };
    for (const instance of instances) this.#pending.add(instance);
    this.#accounts.set(name, account);
    this.#excused.add(name);
    return account;
  }

  /** A flip on top of one that is still on its way could rightly be merged with it, and hide a loss. */
  canFlip(instance: Instance): boolean {
    return instance.differsSince === undefined && instance.unaware.size === 0;
  }

  /** Gives the instance its next result. The output tells this flip from every other. */
  flip(instance: Instance): void {
    const status = instance.result.status === "passing" ? "critical" : "passing";
    instance.result = { status, output: `flip ${++this.#flips}` };
    instance.flippedAt = instance.differsSince = this.#clock.now();
    this.#pending.add(instance);
    for (const watcher of this.#watchers.get(instance.checkId) ?? []) {
      instance.unaware.add(watcher);
      watcher.awaited.set(instance.node, instance);
    }
  }

  /** Its updates that are still on their way need no longer arrive. */
  beginLeave(account: Account): void {
    for (const instance of account.instances) this.#release(instance);
    account.phase = "leaving";
    account.since = this.#clock.now();
    if (account.health) return;
    // Of a node that was never listed, there is no going to time.
    this.#unlisted.set(account.name, account.since);
    this.#close(account);
  }

  /** The watcher must see every flip from now on. */
  addWatcher(checkId: string): Watcher {
    const watcher = { checkId, awaited: new Map() };
    this.#watchers.set(checkId, (this.#watchers.get(checkId) ?? new Set<Watcher>()).add(watcher));
    return watcher;
  }

  removeWatcher(watcher: Watcher): void {
    this.#watchers.get(watcher.checkId)?.delete(watcher);
    for (const instance of watcher.awaited.values()) this.#inform(watcher, instance);
  }

  sawService(watcher: Watcher, listed: readonly ServiceHealth[]): void {
    for (const { Node, Checks } of listed) {
      const instance = watcher.awaited.get(Node.Node);
      if (!instance || !Checks?.some((check) => shows(check, instance.result))) continue;
      this.flipToWatcher.record(this.#clock.now() - instance.flippedAt);
      this.#inform(watcher, instance);
    }
  }

  /** All that the catalog holds of a node's health. */
  sawNode(account: Account, listed: readonly HealthCheck[]): void {
    if (account.phase === "gone") return;
    const now = this.#clock.now();
    if (account.phase === "leaving" && listed.length === 0) {
      this.leaveToGone.record(now - account.since);
      return this.#close(account);
    }
    const checks = new Map(listed.map((check) => [check.CheckID, check]));
    this.#sawHealth(account, checks.get(SERF_HEALTH));
    if (account.phase === "leaving") return;

    for (const instance of account.instances) {
      if (shows(checks.get(instance.checkId), instance.result)) {
        instance.differsSince = undefined;
        if (instance.unaware.size === 0) this.#pending.delete(instance);
      } else if (instance.differsSince === undefined) {
        instance.differsSince = now;
        this.#pending.add(instance);
      }
    }
    const isUp = account.health?.passing && account.instances.every((instance) => this.canFlip(instance));
    if (account.phase !== "joining" || !isUp) return;
    this.joinToPassing.record(now - account.since);
    account.phase = "serving";
  }

  /** Call before asking for the catalog's nodes. The result takes those of them that belong to this run. */
  beginAudit(): (listed: string[]) => void {
    const overdueBefore = this.#clock.now() - this.#deadlineMs;
    for (const [name, since] of this.#unlisted) if (since < overdueBefore) this.#unlisted.delete(name);
    const excused = (this.#excused = new Set(this.#unlisted.keys()));
    // No sweep follows the run's last audit, so an audit must see to the deadline too.
    for (const { name, phase, since } of this.#accounts.values())
      if (phase !== "leaving" || since >= overdueBefore) excused.add(name);
    return (listed) => {
      for (const name of listed) {
        if (excused.has(name)) continue;
        this.#noteGhost(name, `${this.#accounts.has(name) ? "still" : "back"} in the catalog`);
      }
    };
  }

  /** Counts whatever is past its deadline. */
  sweep(): void {
    const overdueBefore = this.#clock.now() - this.#deadlineMs;
    for (const instance of this.#pending) {
      const since = instance.unaware.size > 0 ? instance.flippedAt : instance.differsSince!;
      if (since >= overdueBefore) continue;
      this.lostUpdates++;
      const where = instance.differsSince === undefined ? "a watcher" : "the catalog";
      this.#note(instance.node, `${where} does not show ${instance.checkId} as ${instance.result.status}`);
      this.#release(instance);
    }
    for (const account of this.#accounts.values()) {
      if (account.phase !== "leaving" || account.since >= overdueBefore) continue;
      this.#noteGhost(account.name, "still in the catalog");
      this.#close(account);
    }
  }

  #sawHealth(account: Account, check: HealthCheck | undefined): void {
    const before = account.health;
    if (!before && !check) return;
    const passing = check?.Status === "passing";
    // A new index under the same status is a failure that was over before we looked.
    const failed = passing
      ? before?.passing && check.ModifyIndex !== before.index
      : (before?.passing ?? true);
    if (failed) {
      this.falseFailures++;
      this.#note(
        account.name,
        `${check ? "marked as failed" : "dropped from the catalog"} while ${account.phase}`,
      );
    }
    account.health = { passing, index: check?.ModifyIndex };
  }

  #noteGhost(node: string, where: string): void {
    if (!this.ghosts.has(node)) this.#note(node, `${where} after leaving`);
    this.ghosts.add(node);
  }

  #note(node: string, what: string): void {
    const at = new Date(this.#clock.wallNow()).toISOString();
    if (this.incidents.length < MAX_INCIDENTS) this.incidents.push({ at, node, what });
  }

  #inform(watcher: Watcher, instance: Instance): void {
    watcher.awaited.delete(instance.node);
    instance.unaware.delete(watcher);
    if (this.canFlip(instance)) this.#pending.delete(instance);
  }

  #release(instance: Instance): void {
    for (const watcher of instance.unaware) this.#inform(watcher, instance);
    this.#pending.delete(instance);
  }

  #close(account: Account): void {
    account.phase = "gone";
    this.#accounts.delete(account.name);
  }
}
