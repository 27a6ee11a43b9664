// Reads that are answered from a query which the agent keeps open: `?cached`, and blocking reads of a streamed service.
import type { Agent } from "../../agent/agent.js";
import type { Blocking } from "../../discovery/held-read.js";
import { hasNodeMeta, hasTags } from "../../discovery/services/selection.js";
import { type Query, serviceQuery, type ServiceReply, type WatchState } from "../../discovery/watches.js";
import { DEFAULT_WAIT_MS, MAX_WAIT_MS } from "../../rpc/blocking.js";
import type { ArgsOf } from "../../rpc/methods.js";
import type { QueryMeta } from "../../rpc/types.js";
import { merge } from "../../runtime/merge.js";
import { waitFor } from "../../runtime/wait.js";
import { canFilterInstances, filterInstances } from "../filter/instances.js";
import { hit, miss } from "./cache.js";
import type { Read } from "./forward.js";

/** The open query that has the answer to a read, and how to cut that answer from it. */
interface Share {
  query: Query;
  narrow(reply: QueryMeta): QueryMeta;
}

function shareOf(asked: Query): Share {
  const args: ArgsOf<"Health.ServiceNodes"> = asked.args;
  const { ServiceName, ServiceTags, NodeMetaFilters, Filter } = args;
  // Only the servers know the distances that `near` sorts by.
  if (asked.method !== "Health.ServiceNodes" || args.Source || !canFilterInstances(Filter))
    return { query: asked, narrow: (reply) => reply };
  const narrow = (reply: QueryMeta): QueryMeta => {
    if (!ServiceTags && !NodeMetaFilters && !Filter) return reply;
    const chosen = ((reply as ServiceReply).Nodes ?? []).filter(
      (instance) => hasTags(instance, ServiceTags ?? []) && hasNodeMeta(instance, NodeMetaFilters ?? {}),
    );
    return merge(reply, { Nodes: filterInstances(Filter, chosen) });
  };
  const scope = { datacenter: args.Datacenter, peer: args.PeerName, token: args.Token };
  return { query: serviceQuery(ServiceName!, scope), narrow };
}

/** `?cached`: it goes on answering while no server does. Its age is the time since we lost touch. */
export async function readCached(
  agent: Agent,
  asked: Query,
  blocking: Blocking,
  signal: () => AbortSignal,
): Promise<Read<unknown>> {
  const { watches, context } = agent;
  const { query, narrow } = shareOf(asked);
  const held = watches.peek(query);
  let state: WatchState = await watches.read(query);
  if (blocking.index !== 0) {
    const wait = { index: blocking.index, waitMs: blocking.waitMs ?? MAX_WAIT_MS };
    state = await awaitChange(agent, query, state, wait, signal());
  }
  if (!state.reply) throw state.error;
  const { staleSince } = state;
  const isStale = staleSince !== undefined;
  // Rounded up, so that a stale answer never has the age of a current one.
  const ageMs = isStale ? Math.max(1_000, context.clock.now() - staleSince) : 0;
  const waited = state.reply !== held?.reply || (blocking.index !== 0 && state.reply.Index <= blocking.index);
  return { result: narrow(state.reply), headers: waited && !isStale ? miss() : hit(ageMs) };
}

/** A blocking read from a stream. Undefined if there is no current one, and "stale" if it stops being current. */
export async function readStreamed(
  agent: Agent,
  asked: Query,
  { index, waitMs = DEFAULT_WAIT_MS }: Blocking,
  signal: AbortSignal,
): Promise<QueryMeta | "stale" | undefined> {
  const { watches } = agent;
  const { query, narrow } = shareOf(asked);
  if (!watches.mayStream(query)) return undefined;
  const first = await watches.read(query, signal).catch(() => undefined);
  if (!first || first.staleSince !== undefined) return undefined;
  const { reply, staleSince } = await awaitChange(agent, query, first, { index, waitMs }, signal);
  return reply && staleSince === undefined ? narrow(reply) : "stale";
}

/** Ends when the index passes the caller's, and also for what moves no index: a restore, new rights, or staleness. */
async function awaitChange(
  { watches, context }: Agent,
  query: Query,
  first: WatchState,
  { index, waitMs }: Blocking & { waitMs: number },
  signal: AbortSignal,
): Promise<WatchState> {
  const firstIndex = first.reply!.Index;
  if (firstIndex > index || (firstIndex < index && watches.wasRestoredLately)) return first;
  const isNews = ({ reply, staleSince, changes }: WatchState, before: WatchState): boolean => {
    if (!reply || (staleSince !== undefined && before.staleSince === undefined)) return true;
    if (reply.Index !== before.reply!.Index) return reply.Index > index || reply.Index < before.reply!.Index;
    return reply !== before.reply && changes?.length !== 0;
  };
  let latest = first;
  await waitFor((resolve) => {
    const unwatch = watches.watch(query, (state) => {
      if (!latest.reply || isNews(state, latest)) resolve();
      latest = state;
    });
    const cancelTimer = context.clock.after(waitMs, resolve);
    return () => {
      cancelTimer();
      // The caller is about to ask again, and should find the query still open.
      if (latest.reply && !latest.error) watches.linger(query);
      unwatch();
    };
  }, signal);
  return latest;
}
