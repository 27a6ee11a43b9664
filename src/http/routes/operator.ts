import { text } from "../../input/shape.js";
import { means } from "../../rpc/server-errors.js";
import type { KeyringResponse } from "../../rpc/types.js";
import { messageOf } from "../../runtime/errors.js";
import { struct } from "../messages/bodies.js";
import { forward, read, readRoute } from "../reads/forward.js";
import { EMPTY, HttpError, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import { type Api, type Route, usualBody } from "../route.js";
import { QUERY_META_DEFAULTS, unlessEmpty } from "../messages/shapes.js";

const MAX_RELAY_FACTOR = 5;
const keyBody = struct({ Key: text });

function failuresOf({ WAN, Datacenter, Error, Messages }: KeyringResponse): string[] {
  if (!Error) return [];
  const byNode = Object.entries(Messages ?? {}).map(([node, message]) => `${node}: ${message}`);
  return [`${WAN ? "WAN" : `${Datacenter} (LAN)`} error: ${Error}`, ...byNode];
}

function rethrow(error: unknown): never {
  throw means(error, "keyring denied") ? new HttpError(403, messageOf(error)) : error;
}

/** A server carries out the operation by querying every member, this agent included. */
function keyring(method: Route["method"], Operation: string): Route {
  const lists = method === "GET";
  return {
    method,
    path: "/v1/operator/keyring",
    access: "servers",
    maxBodyBytes: lists ? undefined : usualBody,
    async handle(api, request) {
      const Key = lists ? undefined : request.body(keyBody).Key;
      const RelayFactor = request.text("relay-factor") ? request.uint64("relay-factor")! : 0;
      if (RelayFactor > MAX_RELAY_FACTOR) {
        throw new HttpError(400, `Invalid relay-factor: it must be from 0 to ${MAX_RELAY_FACTOR}`);
      }
      const LocalOnly = request.flag("local-only");
      if (LocalOnly && !lists)
        throw new HttpError(400, "Invalid use of local-only: it is only for listing keys");
      const args = { Operation, Key, RelayFactor, LocalOnly };
      const responses =
        (await forward(api, request, "Internal.KeyringOperation", args).catch(rethrow)).Responses ?? [];
      const failures = responses.flatMap(failuresOf);
      if (failures.length > 0) throw new HttpError(500, failures.join("\n"));
      if (!lists) return EMPTY;
      return {
        json: responses.map((pool) => ({
          PrimaryKeys: null,
          ...pool,
          Partition: undefined,
          Messages: unlessEmpty(pool.Messages),
          Error: undefined,
        })),
      };
    },
  };
}

async function removePeer(api: Api, request: ApiRequest): Promise<Reply> {
  const [ID, Address] = [request.query.get("id"), request.query.get("address")];
  if (ID !== null && Address !== null) throw new HttpError(400, "Must specify only one of ?id or ?address");
  if (ID !== null) await forward(api, request, "Operator.RaftRemovePeerByID", { ID });
  else if (Address !== null) await forward(api, request, "Operator.RaftRemovePeerByAddress", { Address });
  else
    throw new HttpError(
      400,
      "Must specify either ?id with the server's ID or ?address with IP:port of peer to remove",
    );
  return EMPTY;
}

async function usage(api: Api, request: ApiRequest): Promise<Reply> {
  const args = { Global: request.has("global") };
  const { result, headers } = await read(api, request, "Operator.Usage", args, { discovery: true });
  const ConsistencyLevel = headers["X-Consul-Effective-Consistency"];
  return { headers, json: { ...QUERY_META_DEFAULTS, ...result, ConsistencyLevel } };
}

export const operatorRoutes: Route[] = [
  readRoute("/v1/status/leader", "Status.Leader", { json: (address) => address }),
  readRoute("/v1/status/peers", "Status.Peers", { json: (addresses) => addresses }),
  readRoute("/v1/operator/raft/configuration", "Operator.RaftGetConfiguration", { json: (raft) => raft }),
  { method: "DELETE", path: "/v1/operator/raft/peer", access: "servers", handle: removePeer },
  { method: "GET", path: "/v1/operator/usage", access: "servers", handle: usage },
  keyring("GET", "list"),
  keyring("POST", "install"),
  keyring("PUT", "use"),
  keyring("DELETE", "remove"),
];
