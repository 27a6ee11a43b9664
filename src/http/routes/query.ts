import { boolean, list, text } from "../../input/shape.js";
import type { QueryExecution } from "../../rpc/requests.js";
import { means } from "../../rpc/server-errors.js";
import { messageOf } from "../../runtime/errors.js";
import { struct, tenant, textMap, texts, uint64, whole } from "../messages/bodies.js";
import { forward, read, readRoute } from "../reads/forward.js";
import { callerIpOf, datacenterOf, sourceOf } from "../messages/read-options.js";
import { EMPTY, HttpError } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import { type Api, type Route, usualBody } from "../route.js";
import { QUERY_META_DEFAULTS, serviceHealthJson, type Struct } from "../messages/shapes.js";

export const preparedQuery = struct({
  ID: text,
  Name: text,
  Session: text,
  Token: text,
  Template: struct({ Type: text, Regexp: text, RemoveEmptyTags: boolean }),
  Service: struct({
    Service: text,
    Failover: struct({
      NearestN: whole,
      Datacenters: texts,
      Targets: list(struct({ Peer: text, Datacenter: text, ...tenant })),
    }),
    OnlyPassing: boolean,
    IgnoreCheckIDs: texts,
    Near: text,
    Tags: texts,
    NodeMeta: textMap,
    ServiceMeta: textMap,
    Connect: boolean,
    Peer: text,
    SamenessGroup: text,
    ...tenant,
  }),
  DNS: struct({ TTL: text }),
  CreateIndex: uint64,
  ModifyIndex: uint64,
});

/** With the fields that older servers lack. */
function queryJson(query: Struct): object {
  const service = query.Service as Struct;
  const Failover = { Targets: null, ...(service.Failover as Struct) };
  return { ...query, Service: { Peer: "", SamenessGroup: "", ...service, Failover } };
}

function executionArgs(request: ApiRequest, { agent }: Api): QueryExecution {
  const { node, datacenter } = agent.identity;
  return {
    QueryIDOrName: request.argument,
    Limit: request.text("limit") ? request.uint64("limit") : undefined,
    Connect: request.text("connect") ? request.flag("connect") : undefined,
    Agent: { Node: node, Datacenter: datacenter },
    Source: {
      Datacenter: datacenterOf(request) ?? datacenter,
      Ip: callerIpOf(request),
      ...sourceOf(request, agent.identity),
    },
  };
}

/** The servers report an unknown query as a plain error, which HTTP must turn into a 404. */
function withNotFound(route: Route): Route {
  return {
    ...route,
    async handle(api, request, input) {
      try {
        return await route.handle(api, request, input);
      } catch (error) {
        throw means(error, "no such prepared query") ? new HttpError(404, messageOf(error)) : error;
      }
    },
  };
}

/** These two answers repeat the consistency header in their body. */
function execution(
  path: string,
  method: "PreparedQuery.Execute" | "PreparedQuery.Explain",
  cache?: "keep",
): Route {
  return withNotFound({
    method: "GET",
    path,
    access: "servers",
    async handle(api, request) {
      const args = executionArgs(request, api);
      const { result, headers } = await read(api, request, method, args, { discovery: true, cache });
      const found =
        "Nodes" in result
          ? { PeerName: "", ...result, Nodes: result.Nodes?.map((row) => serviceHealthJson(row, null)) ?? [] }
          : { ...result, Query: result.Query && queryJson(result.Query) };
      const ConsistencyLevel = headers["X-Consul-Effective-Consistency"];
      return { headers, json: { ...QUERY_META_DEFAULTS, ...found, ConsistencyLevel } };
    },
  });
}

const apply = (api: Api, request: ApiRequest, Op: string, Query: object): Promise<string> =>
  forward(api, request, "PreparedQuery.Apply", { Op, Query });

export const queryRoutes: Route[] = [
  readRoute("/v1/query", "PreparedQuery.List", {
    discovery: true,
    json: ({ Queries }) => Queries?.map(queryJson) ?? [],
  }),
  {
    method: "POST",
    path: "/v1/query",
    access: "servers",
    maxBodyBytes: usualBody,
    handle: async (api, request) => ({
      json: { ID: await apply(api, request, "create", request.body(preparedQuery)) },
    }),
  },
  withNotFound(
    readRoute("/v1/query/*", "PreparedQuery.Get", {
      discovery: true,
      args: ({ argument }) => ({ QueryID: argument }),
      json: ({ Queries }) => Queries?.map(queryJson) ?? null,
    }),
  ),
  {
    method: "PUT",
    path: "/v1/query/*",
    access: "servers",
    maxBodyBytes: usualBody,
    handle: (api, request) =>
      apply(api, request, "update", { ...request.body(preparedQuery, {}), ID: request.argument }).then(
        () => EMPTY,
      ),
  },
  {
    method: "DELETE",
    path: "/v1/query/*",
    access: "servers",
    handle: (api, request) => apply(api, request, "delete", { ID: request.argument }).then(() => EMPTY),
  },
  execution("/v1/query/*/execute", "PreparedQuery.Execute", "keep"),
  execution("/v1/query/*/explain", "PreparedQuery.Explain"),
];
