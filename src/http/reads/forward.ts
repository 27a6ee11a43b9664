import type { Blocking } from "../../discovery/held-read.js";
import type { Query } from "../../discovery/watches.js";
import { type ArgsOf, type Method, type ReadMethod, type ReplyOf, withOptions } from "../../rpc/methods.js";
import type { ReadOptions } from "../../rpc/requests.js";
import type { QueryMeta } from "../../rpc/types.js";
import {
  blockingOf,
  cacheControlOf,
  CONSISTENCY_FIELDS,
  consistencyOf,
  datacenterOf,
} from "../messages/read-options.js";
import type { Headers, Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import type { Api, Route } from "../route.js";
import { atWanAddresses } from "../messages/wan.js";
import { readCached, readStreamed } from "./shared-reads.js";

/** The datacenter and the token that the caller asked for. The agent fills in what is left undefined. */
export function scopeOf(request: ApiRequest): { Datacenter?: string; Token?: string } {
  return { Datacenter: datacenterOf(request), Token: request.token };
}

/** One call on the caller's behalf, with no read options. */
export function forward<M extends Method>(
  { agent }: Api,
  request: ApiRequest,
  method: M,
  args: ArgsOf<M>,
): Promise<ReplyOf<M>> {
  return agent.servers.call(method, { ...scopeOf(request), ...args });
}

export interface ReadTraits {
  /** Catalog, health and prepared queries: says which consistency was used. */
  discovery?: boolean;
  /** What `?cached` does: follow the answer with a blocking query, or keep it until `Cache-Control` objects. */
  cache?: "follow" | "keep";
}

export interface Read<Result> {
  result: Result;
  headers: Headers;
}

/** A call with blocking, consistency, filter and cache options, and the headers that go with its answer. */
export async function read<M extends ReadMethod>(
  api: Api,
  request: ApiRequest,
  method: M,
  ownArgs: ArgsOf<M>,
  { discovery, cache }: ReadTraits = {},
): Promise<Read<ReplyOf<M>>> {
  const { agent, options } = api;
  const blocking = blockingOf(request);
  const control = cacheControlOf(request);
  const readsCatalog = discovery && (method.startsWith("Health.") || method.startsWith("Catalog."));
  const consistency = consistencyOf(request, readsCatalog ? options.discoveryMaxStaleMs : 0);
  const PeerName = readsCatalog ? request.text("peer") : undefined;
  const args = { Filter: request.text("filter"), PeerName, ...scopeOf(request), ...ownArgs };
  // The servers ignore the blocking options of a read that has no index, such as Status.Leader.
  const queryWith = (fields?: ReadOptions): Query => ({ method, args: withOptions(args, fields) }) as Query;
  let { mode } = consistency;
  let result: unknown;
  let headers: Headers = {};

  if (cache && request.has("cached")) {
    ({ result, headers } = await (cache === "follow"
      ? readCached(agent, queryWith({ AllowStale: true }), blocking, () => request.signal)
      : api.cache.keep(method, withOptions(args, CONSISTENCY_FIELDS[mode]), control)));
  } else {
    result = await readFromServers(api, request, queryWith(CONSISTENCY_FIELDS[mode]), blocking);
    if (consistency.maxStaleMs > 0 && hasMeta(result) && result.LastContact > consistency.maxStaleMs * 1e6) {
      mode = "leader";
      result = await readFromServers(api, request, queryWith(), blocking);
    }
  }

  if (hasMeta(result)) addMetaHeaders(headers, result);
  if (discovery) headers["X-Consul-Effective-Consistency"] = mode;
  if (discovery && options.translateWanAddresses) {
    // A prepared query may have failed over, and says where to.
    const from = (result as { Datacenter?: string }).Datacenter ?? args.Datacenter;
    if (from !== undefined && from !== agent.identity.datacenter) result = atWanAddresses(result as object);
  }
  return { result: result as ReplyOf<M>, headers };
}

async function readFromServers(
  { agent }: Api,
  request: ApiRequest,
  { method, args }: Query,
  blocking: Blocking,
): Promise<unknown> {
  if (blocking.index === 0) return agent.servers.call(method, args);
  const { signal } = request;
  const mayStream = method === "Health.ServiceNodes" && !args.RequireConsistent;
  const streamed = mayStream ? await readStreamed(agent, { method, args }, blocking, signal) : undefined;
  if (streamed === "stale") return agent.servers.call(method, args, { signal });
  return streamed ?? agent.watches.hold({ method, args }, blocking, signal);
}

export function addMetaHeaders(headers: Headers, meta: QueryMeta & { isStreamed?: boolean }): void {
  // Never 0, on which a client's next query would not block.
  headers["X-Consul-Index"] = String(meta.Index || 1);
  headers["X-Consul-KnownLeader"] = String(meta.KnownLeader);
  headers["X-Consul-LastContact"] = String(Math.max(0, Math.floor(Number(meta.LastContact) / 1e6)));
  headers["X-Consul-Query-Backend"] = meta.isStreamed ? "streaming" : "blocking-query";
  if (meta.ResultsFilteredByACLs) headers["X-Consul-Results-Filtered-By-ACLs"] = "true";
}

function hasMeta(result: unknown): result is QueryMeta {
  return typeof result === "object" && result !== null && "KnownLeader" in result;
}

/** A row in a table of GET routes that one call answers. */
export interface ReadRow<M extends ReadMethod> extends ReadTraits {
  missing?: string;
  args?(request: ApiRequest, api: Api): ArgsOf<M>;
  /** Undefined answers 404, with the index to block on. */
  json(result: ReplyOf<M>, request: ApiRequest): unknown;
}

type ArgsIfNeeded<M extends ReadMethod> =
  Record<never, never> extends ArgsOf<M> ? unknown : Required<Pick<ReadRow<M>, "args">>;

export function readRoute<M extends ReadMethod>(
  path: string,
  method: M,
  row: ReadRow<M> & ArgsIfNeeded<M>,
): Route {
  return {
    method: "GET",
    path,
    missing: row.missing,
    access: "servers",
    async handle(api, request): Promise<Reply> {
      const { result, headers } = await read(api, request, method, row.args?.(request, api) ?? {}, row);
      const json = row.json(result, request);
      return { status: json === undefined ? 404 : 200, headers, json };
    },
  };
}
