import type { Clock } from "../../runtime/clock.js";
import { Topic } from "../../runtime/topic.js";
import { TurnoverMap } from "../../runtime/turnover-map.js";
import type { PoolRules } from "../delegate.js";
import { MAX_DEPARTED_MEMBERS, MAX_EARLY_INTENTS, MAX_NAME_LENGTH } from "../limits.js";
import { type GossipNode, sameAddress } from "../wire/node.js";

export type MemberStatus = "alive" | "leaving" | "left" | "failed";
export type MemberEventType = "join" | "update" | "leave" | "failed" | "reap";

export interface MemberEntry {
  node: GossipNode;
  status: MemberStatus;
  /** The Lamport time of its latest intent. */
  ltime: bigint;
  /** Erase it as soon as it has gone. */
  prune: boolean;
}

export interface Intent {
  kind: "join" | "leave";
  ltime: bigint;
  prune?: boolean;
}

type ReapAfter = PoolRules["reapAfterMs"];

const EARLY_INTENT_MS = 5 * 60_000;
/** Longer than an intent goes round. */
const ERASED_INTENT_MS = 60_000;

/** The other members as `consul members` shows them. Unlike SWIM, it knows who is leaving, and lists the gone for hours. */
export class MemberTable {
  readonly events = new Topic<{ type: MemberEventType; entry: MemberEntry }>();
  readonly #clock: Clock;
  readonly #reapAfterMs: ReapAfter;
  readonly #entries = new TurnoverMap<string, MemberEntry>();
  /** When each failed or left member went, and when it is to be reaped. Oldest first. */
  readonly #departed = new Map<MemberEntry, { goneAt: number; reapAt: number }>();
  /** Serf's `recentIntents`: those about members that we have not met yet. */
  readonly #earlyIntents = new Map<string, Intent & { expiresAt: number }>();

  constructor(clock: Clock, reapAfterMs: ReapAfter) {
    this.#clock = clock;
    this.#reapAfterMs = reapAfterMs;
  }

  get size(): number {
    return this.#entries.size;
  }

  get(name: string): MemberEntry | undefined {
    return this.#entries.get(name);
  }

  all(): MemberEntry[] {
    return [...this.#entries.values()];
  }

  departed(status: "left" | "failed"): MemberEntry[] {
    return [...this.#departed.keys()].filter((entry) => entry.status === status);
  }

  /** SWIM holds the node to be alive. */
  sawAlive(node: GossipNode): void {
    const entry = this.#entries.get(node.name);
    if (!entry) return this.#add(node);
    const changed = node.meta !== entry.node.meta || !sameAddress(node, entry.node);
    entry.node = node;
    if (this.#departed.delete(entry)) {
      entry.status = "alive";
      this.events.emit({ type: "join", entry });
    } else if (changed) {
      this.events.emit({ type: "update", entry });
    }
  }

  /** SWIM holds the node to be gone. If it said so itself it has left, even if its intent has not reached us. */
  sawGone(name: string, voluntarily: boolean): void {
    const entry = this.#entries.get(name);
    if (!entry || entry.status === "left") return;
    if (voluntarily || entry.status === "leaving") this.#depart(entry, "left");
    else if (entry.status === "alive") this.#depart(entry, "failed");
  }

  /** Whether the intent was news. */
  applyIntent(name: string, intent: Intent): boolean {
    const entry = this.#entries.get(name);
    if (!entry) return this.#keepEarly(name, intent);
    if (intent.ltime <= entry.ltime) return false;
    entry.ltime = intent.ltime;
    entry.prune = intent.prune ?? false;
    if (intent.kind === "join") {
      if (entry.status === "leaving") entry.status = "alive";
    } else if (entry.status === "alive") {
      entry.status = "leaving";
    } else if (entry.status === "failed") {
      this.#depart(entry, "left");
    } else if (entry.status === "left" && entry.prune) {
      this.#erase(entry);
    }
    return true;
  }

  reap(): void {
    const now = this.#clock.now();
    for (const [entry, { reapAt }] of this.#departed) if (reapAt <= now) this.#erase(entry);
    for (const [name, { expiresAt }] of this.#earlyIntents)
      if (expiresAt <= now) this.#earlyIntents.delete(name);
  }

  #add(node: GossipNode): void {
    const intent = this.#earlyIntents.get(node.name);
    this.#earlyIntents.delete(node.name);
    const status = intent?.kind === "leave" ? "leaving" : "alive";
    const entry: MemberEntry = { node, status, ltime: intent?.ltime ?? 0n, prune: false };
    this.#entries.set(node.name, entry);
    this.events.emit({ type: "join", entry });
  }

  #depart(entry: MemberEntry, status: "left" | "failed"): void {
    const goneAt = this.#departed.get(entry)?.goneAt ?? this.#clock.now();
    entry.status = status;
    this.#departed.set(entry, { goneAt, reapAt: goneAt + this.#reapAfterMs(entry.node, status) });
    this.events.emit({ type: status === "left" ? "leave" : "failed", entry });
    if (entry.prune) this.#erase(entry);
    const [oldest] = this.#departed.keys();
    if (this.#departed.size > MAX_DEPARTED_MEMBERS) this.#erase(oldest!);
  }

  #erase(entry: MemberEntry): void {
    this.#entries.delete(entry.node.name);
    this.#departed.delete(entry);
    // Its last intent may still be going round, and must not look like news.
    this.#keepEarly(entry.node.name, { kind: "join", ltime: entry.ltime }, ERASED_INTENT_MS);
    this.events.emit({ type: "reap", entry });
  }

  #keepEarly(name: string, intent: Intent, keepMs = EARLY_INTENT_MS): boolean {
    const early = this.#earlyIntents;
    if (name.length > MAX_NAME_LENGTH || intent.ltime <= (early.get(name)?.ltime ?? 0n)) return false;
    early.delete(name);
    early.set(name, { ...intent, expiresAt: this.#clock.now() + keepMs });
    const [oldest] = early.keys();
    if (early.size > MAX_EARLY_INTENTS) early.delete(oldest!);
    return true;
  }
}
