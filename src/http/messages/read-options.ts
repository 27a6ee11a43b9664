import type { Blocking } from "../../discovery/held-read.js";
import { MAX_WAIT_MS } from "../../rpc/blocking.js";
import type { ByService, NodeChoice } from "../../rpc/requests.js";
import { ipFamily } from "../../runtime/address.js";
import { HttpError } from "./reply.js";
import type { ApiRequest } from "./request.js";

/** From query parameters to the fields of a read's RPC. A field that is undefined is not sent. */

export function blockingOf(request: ApiRequest): Blocking {
  const waitMs = request.durationMs("wait", "Invalid wait time") ?? 0;
  return {
    index: request.text("index") === undefined ? 0 : request.uint64("index", "Invalid index")!,
    waitMs: waitMs > 0 ? Math.min(waitMs, MAX_WAIT_MS) : undefined,
  };
}

export interface Consistency {
  mode: "leader" | "stale" | "consistent";
  /** A stale answer older than this is asked for again, from the leader. 0 accepts any. */
  maxStaleMs: number;
}

/** `defaultMaxStaleMs` applies when the request names no mode. */
export function consistencyOf(request: ApiRequest, defaultMaxStaleMs = 0): Consistency {
  const consistent = request.has("consistent");
  const cached = request.has("cached");
  const named = consistent || cached || request.has("stale") || request.has("leader");
  const maxStaleMs =
    request.durationMs("max_stale", "Invalid max_stale value") || (named ? 0 : defaultMaxStaleMs);
  const stale = request.has("stale") || maxStaleMs > 0;
  if (consistent && (stale || cached)) {
    const other = stale ? "stale" : "cached";
    throw new HttpError(400, `Cannot specify ?${other} with ?consistent, conflicting semantics.`);
  }
  return { mode: stale ? "stale" : consistent ? "consistent" : "leader", maxStaleMs };
}

export const CONSISTENCY_FIELDS = {
  leader: undefined,
  stale: { AllowStale: true },
  consistent: { RequireConsistent: true },
};

export function datacenterOf(request: ApiRequest): string | undefined {
  return request.text("datacenter") ?? request.text("dc");
}

export function nodeMetaOf(request: ApiRequest): Record<string, string> | undefined {
  if (!request.has("node-meta")) return undefined;
  const pairs = request.query.getAll("node-meta").map((pair): [string, string] => {
    const [key, ...value] = pair.split(":");
    return [key!, value.join(":")];
  });
  return Object.fromEntries(pairs);
}

export function tagFieldsOf(request: ApiRequest): ByService | undefined {
  return request.has("tag") ? { ServiceTags: request.query.getAll("tag"), TagFilter: true } : undefined;
}

/** The node by whose distance the servers sort the answer. */
export function sourceOf(
  request: ApiRequest,
  self: { node: string; datacenter: string },
): NodeChoice["Source"] {
  const near = request.text("near");
  if (near === undefined) return undefined;
  return { Datacenter: datacenterOf(request) ?? self.datacenter, Node: near === "_agent" ? self.node : near };
}

/** For a prepared query that sorts by `_ip`. */
export function callerIpOf({ message }: ApiRequest): string | undefined {
  const forwarded = String(message.headers["x-forwarded-for"]).split(",")[0]!.trim();
  return ipFamily(forwarded) ? forwarded : message.socket.remoteAddress;
}

export interface CacheControl {
  /** An older answer is fetched anew. */
  maxAgeMs: number;
  /** If fetching fails, a cached answer up to this old is served. */
  staleIfErrorMs: number;
}

export function cacheControlOf({ message }: ApiRequest): CacheControl {
  const control = { maxAgeMs: Infinity, staleIfErrorMs: 0 };
  for (const directive of message.headers["cache-control"]?.toLowerCase().split(",") ?? []) {
    const [name, seconds = ""] = directive.trim().split("=");
    if (name === "must-revalidate") control.maxAgeMs = 0;
    if (name !== "max-age" && name !== "stale-if-error") continue;
    if (!/^[+-]?\d+$/.test(seconds)) throw new HttpError(400, "Invalid Cache-Control header.");
    if (name === "max-age") control.maxAgeMs = Math.min(control.maxAgeMs, Number(seconds) * 1000);
    else control.staleIfErrorMs = Number(seconds) * 1000;
  }
  return control;
}
