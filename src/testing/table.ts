import type { RaftIndex } from "../rpc/types.js";
import { Topic } from "../runtime/topic.js";

/** Stands in for Raft's log, which gives every write a higher index than the last. */
export interface Log {
  lastIndex: number;
}

/** A part of the servers' state that blocking queries can wait on. Any change wakes all of them, as Consul may too. */
export abstract class Table {
  readonly changed = new Topic();
  /** Of the last change. Never 0, on which nobody could block. */
  index = 1;
  readonly #log: Log;

  constructor(log: Log = { lastIndex: 1 }) {
    this.#log = log;
  }

  /** The indexes for an entry that the next `commit` writes over `before`. */
  protected stamp(before: Partial<RaftIndex> | undefined): RaftIndex {
    const ModifyIndex = this.#log.lastIndex + 1;
    return { CreateIndex: before?.CreateIndex ?? ModifyIndex, ModifyIndex };
  }

  protected commit(): void {
    this.index = ++this.#log.lastIndex;
    this.changed.emit();
  }
}
