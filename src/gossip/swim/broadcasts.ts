import type { Counters } from "../../runtime/counters.js";
import { Topic } from "../../runtime/topic.js";
import { MAX_QUEUED_BROADCASTS } from "../limits.js";
import { COMPOUND_PART_BYTES, MAX_COMPOUND_PARTS } from "../wire/packet.js";
import { Chain, type Chained } from "./chain.js";

interface Broadcast extends Chained<Broadcast> {
  readonly subject: string | undefined;
  /** In latin1. A Buffer would keep its whole packet alive, and a copy of it one of Node's 8 KB slabs. */
  readonly message: string;
  sends: number;
}

/** Filling a packet stops after this many broadcasts that do not fit, so its cost does not grow with the queue. */
const MAX_MISFITS = 4;

/** As memberlist's `TransmitLimitedQueue`, the least sent first. Among equals, the oldest first. */
class BroadcastQueue {
  size = 0;
  readonly #bySends: Chain<Broadcast>[] = [];
  readonly #bySubject = new Map<string, Broadcast>();

  add(broadcast: Broadcast): void {
    if (broadcast.subject !== undefined) {
      this.withdraw(broadcast.subject);
      this.#bySubject.set(broadcast.subject, broadcast);
    }
    this.#tier(broadcast.sends).append(broadcast);
    this.size++;
  }

  withdraw(subject: string): void {
    const broadcast = this.#bySubject.get(subject);
    if (broadcast) this.#remove(broadcast);
  }

  dropMostSent(): void {
    this.#remove(this.#bySends.findLast((tier) => tier.first)!.first!);
  }

  /** Appends to `parts` and returns the room that is left. */
  fill(parts: Buffer[], roomBytes: number, sendLimit: number): number {
    const chosen: Broadcast[] = [];
    let misfits = 0;
    for (const tier of this.#bySends) {
      for (let broadcast = tier.first; broadcast; broadcast = broadcast.next) {
        if (misfits === MAX_MISFITS || parts.length === MAX_COMPOUND_PARTS) break;
        const costBytes = broadcast.message.length + COMPOUND_PART_BYTES;
        if (costBytes > roomBytes) {
          misfits++;
          continue;
        }
        roomBytes -= costBytes;
        parts.push(Buffer.from(broadcast.message, "latin1"));
        chosen.push(broadcast);
      }
    }
    for (const broadcast of chosen) {
      if (broadcast.sends + 1 >= sendLimit) {
        this.#remove(broadcast);
      } else {
        this.#tier(broadcast.sends).remove(broadcast);
        broadcast.sends++;
        this.#tier(broadcast.sends).append(broadcast);
      }
    }
    return roomBytes;
  }

  #tier(sends: number): Chain<Broadcast> {
    return (this.#bySends[sends] ??= new Chain());
  }

  #remove(broadcast: Broadcast): void {
    this.#tier(broadcast.sends).remove(broadcast);
    if (broadcast.subject !== undefined) this.#bySubject.delete(broadcast.subject);
    this.size--;
  }
}

/** In the order in which they fill a packet. `own` is apart so that no backlog can delay a refutation. */
const QUEUES = ["own", "members", "intents", "queries", "events"] as const;
export type QueueName = (typeof QUEUES)[number];

/** What we still have to gossip. It is sent in gossip rounds, and piggybacked on pings and acks. */
export class Broadcasts {
  readonly queued = new Topic();
  readonly #counters: Counters;
  roomBytes: number;
  readonly #sendLimit: () => number;
  readonly #queues = new Map<QueueName, BroadcastQueue>();

  constructor(counters: Counters, roomBytes: number, sendLimit: () => number) {
    this.#counters = counters;
    this.roomBytes = roomBytes;
    this.#sendLimit = sendLimit;
    this.clear();
  }

  get empty(): boolean {
    return QUEUES.every((name) => this.sizeOf(name) === 0);
  }

  sizeOf(name: QueueName): number {
    return this.#queues.get(name)!.size;
  }

  /** Replaces whatever that queue holds about `subject`. */
  add(name: QueueName, message: Buffer, subject?: string): void {
    if (message.length + COMPOUND_PART_BYTES > this.roomBytes) {
      return this.#counters.add("gossip_broadcasts_dropped");
    }
    const queue = this.#queues.get(name)!;
    queue.add({
      subject,
      message: message.toString("latin1"),
      sends: 0,
      previous: undefined,
      next: undefined,
    });
    if (queue.size > MAX_QUEUED_BROADCASTS) {
      queue.dropMostSent();
      this.#counters.add("gossip_broadcasts_dropped");
    }
    this.queued.emit();
  }

  withdraw(name: QueueName, subject: string): void {
    this.#queues.get(name)!.withdraw(subject);
  }

  /** `first`, followed by as many broadcasts as fit in one packet with it. */
  fill(...first: Buffer[]): Buffer[] {
    const parts = first;
    let roomBytes = this.roomBytes;
    for (const part of first) roomBytes -= part.length + COMPOUND_PART_BYTES;
    for (const queue of this.#queues.values()) {
      if (queue.size > 0) roomBytes = queue.fill(parts, roomBytes, this.#sendLimit());
    }
    return parts;
  }

  clear(names: readonly QueueName[] = QUEUES): void {
    for (const name of names) this.#queues.set(name, new BroadcastQueue());
  }
}
