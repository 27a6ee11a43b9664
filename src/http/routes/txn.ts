import { list, text } from "../../input/shape.js";
import type { TxnReply } from "../../rpc/types.js";
import { base64Bytes, struct, tenant, textMap, uint64 } from "../messages/bodies.js";
import { catalogCheck, catalogService, nodeFields } from "../messages/catalog-bodies.js";
import { forward, read } from "../reads/forward.js";
import type { HttpOptions } from "../options.js";
import { HttpError, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import type { Api, Route } from "../route.js";
import { MAX_BODY_BYTES } from "../serving/limits.js";
import { checkJson, kvEntryJson, nodeJson, QUERY_META_DEFAULTS, serviceJson } from "../messages/shapes.js";
import { maxValueBytes } from "./kv.js";

const MAX_TXN_OPERATIONS = 128;

const operation = struct({
  KV: struct({
    Verb: text,
    Key: text,
    Value: base64Bytes,
    Flags: uint64,
    Index: uint64,
    Session: text,
    ...tenant,
  }),
  Node: struct({ Verb: text, Node: struct({ ...nodeFields, Meta: textMap }) }),
  Service: struct({ Verb: text, Node: text, Service: catalogService }),
  Check: struct({ Verb: text, Check: catalogCheck }),
});
export const operations = list(operation);
type Operation = ReturnType<typeof operation>;

const KV_WRITES = new Set(["set", "cas", "lock", "unlock", "delete", "delete-cas", "delete-tree"]);

function writes({ KV, Node, Service, Check }: Operation): boolean {
  return KV ? KV_WRITES.has(KV.Verb ?? "") : (Node ?? Service ?? Check)?.Verb !== "get";
}

function forServers({ KV, Node, Service, Check }: Operation, { agent, options }: Api): object {
  if (KV) {
    const { Verb, Index, ...entry } = KV;
    const size = entry.Value?.length ?? 0;
    const max = maxValueBytes(options);
    if (size > max) {
      throw new HttpError(
        413,
        `Value for key ${JSON.stringify(KV.Key)} is too large (${size} > ${max} bytes)`,
      );
    }
    return { KV: { Verb, DirEnt: { ...entry, ModifyIndex: Index } } };
  }
  if (Node) {
    const Datacenter = Node.Node?.Datacenter || agent.identity.datacenter;
    return { Node: { ...Node, Node: { ...Node.Node, Datacenter } } };
  }
  return Service ? { Service } : { Check };
}

function replyTo(reply: TxnReply): Reply {
  const Results = reply.Results?.map(({ KV, Node, Service, Check }) => ({
    KV: KV ? kvEntryJson(KV) : undefined,
    Node: Node ? nodeJson(Node) : undefined,
    Service: Service ? serviceJson(Service, null) : undefined,
    Check: Check ? checkJson(Check, null) : undefined,
  }));
  return { status: reply.Errors?.length ? 409 : 200, json: { ...reply, Results: Results ?? null } };
}

async function transact(api: Api, request: ApiRequest): Promise<Reply> {
  const given = request.body(operations);
  if (given.length > MAX_TXN_OPERATIONS) {
    throw new HttpError(
      413,
      `Transaction contains too many operations (${given.length} > ${MAX_TXN_OPERATIONS})`,
    );
  }
  const wanted = given.filter((kinds) => Object.keys(kinds).length > 0);
  const Ops = wanted.map((each) => forServers(each, api));
  if (wanted.some(writes)) return replyTo(await forward(api, request, "Txn.Apply", { Ops }));
  const { result, headers } = await read(api, request, "Txn.Read", { Ops });
  // A transaction cannot block, so it offers no index.
  delete headers["X-Consul-Index"];
  delete headers["X-Consul-Query-Backend"];
  return { ...replyTo({ ...QUERY_META_DEFAULTS, ...result }), headers };
}

const maxBodyBytes = (options: HttpOptions): number =>
  Math.max(options.txnMaxRequestSize ?? MAX_BODY_BYTES, maxValueBytes(options));

export const txnRoutes: Route[] = [
  { method: "PUT", path: "/v1/txn", access: "servers", maxBodyBytes, handle: transact },
];
