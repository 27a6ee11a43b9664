import { randomUUID } from "node:crypto";
import { parseDuration } from "../codec/duration.js";
import type { Session } from "../rpc/types.js";
import type { Cancel, Clock } from "../runtime/clock.js";
import { Topic } from "../runtime/topic.js";
import { waitFor } from "../runtime/wait.js";
import { type Catalog, findIn } from "./catalog.js";
import type { Keys } from "./keys.js";

interface Live {
  readonly session: Session;
  cancelExpiry?: Cancel;
}

interface Delay {
  readonly node: string;
  readonly keys: string[];
  readonly cancelTimer: Cancel;
}

/**
 * The servers' sessions. Consul's lock delay gives a holder time to notice that its session has ended. Here we can
 * tell when it has, so the delay ends then, and a test of a failover need not wait out the rest.
 */
export class Sessions {
  readonly #clock: Clock;
  readonly #catalog: Catalog;
  readonly #keys: Keys;
  readonly #live = new Map<string, Live>();
  /** By the ID of the session that has ended. */
  readonly #delays = new Map<string, Delay>();
  readonly #delayEnded = new Topic();

  constructor(clock: Clock, catalog: Catalog, keys: Keys) {
    this.#clock = clock;
    this.#catalog = catalog;
    this.#keys = keys;
    catalog.changed.on(() => {
      for (const { session } of this.#live.values()) if (this.#objectionTo(session)) this.revoke(session.ID);
    });
  }

  list(): Session[] {
    return [...this.#live.values()].map(({ session }) => session);
  }

  has(id: string): boolean {
    return this.#live.has(id);
  }

  create(given: Session): string {
    const objection = this.#objectionTo(given);
    if (objection) throw new Error(objection);
    const ID = randomUUID();
    this.#live.set(ID, { session: { ...given, ID } });
    this.renew(ID);
    return ID;
  }

  renew(id: string): Session | undefined {
    const live = this.#live.get(id);
    if (!live) return undefined;
    live.cancelExpiry?.();
    // A holder gives its lock up one TTL after it sent the renewal, which is before this.
    live.cancelExpiry = this.#clock.after(parseDuration(live.session.TTL), () => this.destroy(id));
    return live.session;
  }

  /** Ends a session whose holder knows of that. */
  destroy(id: string): void {
    this.revoke(id);
    this.#endDelay(id);
  }

  /** Ends a session behind its holder's back. */
  revoke(id: string): void {
    const live = this.#live.get(id);
    if (!live) return;
    this.#live.delete(id);
    live.cancelExpiry?.();
    const cancelTimer = this.#clock.after(Number(live.session.LockDelay) / 1e6, () => this.#endDelay(id));
    this.#delays.set(id, { node: live.session.Node, keys: this.#keys.release(id), cancelTimer });
  }

  /** The node's agent has stopped, and has told its application that its locks are lost. */
  noteStopped(node: string): void {
    for (const [id, delay] of this.#delays) if (delay.node === node) this.#endDelay(id);
  }

  /** Waits until no earlier holder of `key` may still believe that it has it. */
  lockDelayEnded(key: string, signal: AbortSignal): Promise<void> {
    return waitFor((resolve) => {
      const look = (): void => {
        if (![...this.#delays.values()].some(({ keys }) => keys.includes(key))) resolve();
      };
      look();
      return this.#delayEnded.on(look);
    }, signal);
  }

  #endDelay(id: string): void {
    this.#delays.get(id)?.cancelTimer();
    if (this.#delays.delete(id)) this.#delayEnded.emit();
  }

  /** In the servers' words, which the agent reads. */
  #objectionTo({ Node, NodeChecks }: Session): string | undefined {
    const record = this.#catalog.find(Node);
    if (!record) return "Missing node registration";
    for (const id of NodeChecks ?? []) {
      const status = findIn(record.checks, id)?.Status;
      if (!status) return `Missing check '${id}' registration`;
      if (status === "critical") return `Check '${id}' is in critical state`;
    }
    return undefined;
  }
}
