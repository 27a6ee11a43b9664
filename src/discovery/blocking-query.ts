import { isDeepStrictEqual } from "node:util";
import { type ReplyOf, withOptions } from "../rpc/methods.js";
import type { QueryMeta } from "../rpc/types.js";
import { merge } from "../runtime/merge.js";
import { isEmptyReply } from "./hidden.js";
import { poll } from "./poll.js";
import { SharedQuery } from "./shared-query.js";

/** Fields that differ between two copies of the same answer. */
const NO_META = { LastContact: 0, KnownLeader: true };

/** Follows any read by asking for the whole answer at each change. */
export class BlockingQuery extends SharedQuery {
  #lastKey: string | undefined;

  protected attempt(signal: AbortSignal): Promise<void> {
    const { context, upstream, freshness } = this.parts;
    const { method, args } = this.query;
    // We cannot choose among another datacenter's servers, so only its leader's answer can be vouched for.
    const needsLeader = !freshness.isLocal(args) && this.hold.staleSince === undefined;
    return poll(context, {
      caller: upstream,
      hold: this.hold,
      query: needsLeader ? { method, args: withOptions(args, { AllowStale: false }) } : this.query,
      signal,
      onReply: (reply, isWhole) => this.#receive(reply, isWhole),
    });
  }

  protected forget(): void {}

  #receive(reply: QueryMeta, isWhole: boolean): void {
    const known = this.answer.state?.reply;
    const isSame = isWhole && known && isDeepStrictEqual(merge(known, NO_META), merge(reply, NO_META));
    this.answer.give(isSame && known.KnownLeader === reply.KnownLeader ? known : reply);
    this.#lastKey = (reply as ReplyOf<"KVS.List">).Entries?.[0]?.Key ?? this.#lastKey;
    this.noteEmptiness(isEmptyReply(reply), reply.ResultsFilteredByACLs, this.#lastKey);
  }
}
