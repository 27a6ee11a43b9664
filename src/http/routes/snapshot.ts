import { pipeline, type Readable } from "node:stream";
import type { QueryMeta } from "../../rpc/types.js";
import { datacenterOf } from "../messages/read-options.js";
import { EMPTY, errorReply, type Headers, HttpError, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import { addMetaHeaders } from "../reads/forward.js";
import type { Api, Route } from "../route.js";

/** Each holds a connection to a server, which allows only so many from one address. */
const MAX_SNAPSHOTS = 4;
const inProgress = new WeakMap<Api, Set<ApiRequest>>();

async function exchange(
  api: Api,
  request: ApiRequest,
  archive?: Readable,
): Promise<{ meta: QueryMeta; rest: Readable }> {
  const { servers, tokens } = api.agent;
  const { signal } = request;
  servers.rateLimit.admit();
  const open = inProgress.get(api) ?? new Set();
  if (open.size >= MAX_SNAPSHOTS)
    throw new HttpError(429, `${MAX_SNAPSHOTS} snapshots are already in progress`);
  inProgress.set(api, open.add(request));
  const args = {
    Datacenter: datacenterOf(request) ?? servers.datacenter,
    Token: request.token ?? tokens.get("default"),
    AllowStale: request.has("stale"),
  };
  try {
    const { exchangeSnapshot } = await import("../../rpc/snapshot.js");
    const route = { servers: servers.list(), tls: servers.tls, localAddress: servers.localAddress };
    const answer = await exchangeSnapshot(route, args, archive, signal);
    answer.rest.once("close", () => open.delete(request));
    return answer;
  } catch (error) {
    open.delete(request);
    // No call was made, so the server's words get no prefix.
    const { status, text } = errorReply(error);
    throw new HttpError(status!, String(text));
  }
}

/** The archive passes through at the pace of the slower side. If the server's side breaks, so does the caller's. */
async function save(api: Api, request: ApiRequest): Promise<Reply> {
  const { meta, rest } = await exchange(api, request);
  const headers: Headers = { "Content-Type": "application/x-gzip" };
  addMetaHeaders(headers, meta);
  return {
    headers,
    stream(response, sendHead) {
      sendHead();
      pipeline(rest, response, () => {});
    },
  };
}

async function restore(api: Api, request: ApiRequest): Promise<Reply> {
  (await exchange(api, request, request.message)).rest.destroy();
  return EMPTY;
}

export const snapshotRoutes: Route[] = [
  { method: "GET", path: "/v1/snapshot", access: "servers", handle: save },
  // With no `maxBodyBytes`, the body is left for the route to read.
  { method: "PUT", path: "/v1/snapshot", access: "servers", handle: restore },
];
