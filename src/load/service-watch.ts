import type { Agent } from "../agent/agent.js";
import { BlockingQuery } from "../discovery/blocking-query.js";
import { type ByteFields, decode } from "../codec/msgpack.js";
import type { CallOptions } from "../rpc/caller.js";
import type { ArgsOf, Method, ReplyOf } from "../rpc/methods.js";
import type { ServiceHealth } from "../rpc/types.js";
import type { Cancel } from "../runtime/clock.js";
import { merge } from "../runtime/merge.js";
import type { Watcher } from "./ledger.js";
import { onFreshReply } from "./observer.js";

const ENTRIES_ENCODED: ByteFields = { Nodes: "encoded" };
/** Searching every entry for more flips than this costs as much as decoding them all. */
const MAX_SEARCHES = 16;

/**
 * One watcher's blocking query. Each reply lists every node, and decoding them all would be the generator's
 * largest cost, so `onListed` may get only the entries that can hold a flip that the watcher awaits.
 */
export function watchService(
  { context, servers, discovery }: Pick<Agent, "context" | "servers" | "discovery">,
  service: string,
  watcher: Watcher,
  onListed: (listed: readonly ServiceHealth[]) => void,
): Cancel {
  const call = async <M extends Method>(
    method: M,
    args: ArgsOf<M>,
    options: CallOptions = {},
  ): Promise<ReplyOf<M>> => {
    const undecoded = merge(options, { byteFields: ENTRIES_ENCODED });
    const reply = (await servers.call(method, args, undecoded)) as { Nodes?: Buffer[] | null };
    // Here and not in the listener, because a watch keeps its last reply.
    return merge(reply, { Nodes: decodeAwaited(reply.Nodes ?? [], watcher) }) as ReplyOf<M>;
  };
  const query = { method: "Health.ServiceNodes" as const, args: { ServiceName: service, AllowStale: true } };
  const watch = new BlockingQuery({ context, upstream: { call }, freshness: discovery.freshness }, query);
  watch.answer.listeners.add(
    onFreshReply(context, (reply) => onListed((reply as ReplyOf<"Health.ServiceNodes">).Nodes ?? [])),
  );
  return () => watch.stop();
}

function decodeAwaited(entries: Buffer[], { awaited }: Watcher): ServiceHealth[] {
  const outputs = [...awaited.values()].map(({ result }) => Buffer.from(result.output));
  const mayHoldOne = (entry: Buffer): boolean =>
    outputs.length > MAX_SEARCHES || outputs.some((output) => entry.includes(output));
  return entries.filter(mayHoldOne).map((entry) => decode(entry).value as ServiceHealth);
}
