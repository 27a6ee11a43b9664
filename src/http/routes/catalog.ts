import { boolean, ignored, list, type Reader, text } from "../../input/shape.js";
import type { ByNode, ByService, NodeChoice } from "../../rpc/requests.js";
import type { NodeService } from "../../rpc/types.js";
import { struct, tenant, textMap } from "../messages/bodies.js";
import { catalogCheck, catalogService, nodeFields } from "../messages/catalog-bodies.js";
import { forward, readRoute } from "../reads/forward.js";
import { nodeMetaOf, sourceOf, tagFieldsOf } from "../messages/read-options.js";
import type { ApiRequest } from "../messages/request.js";
import { type Api, type Route, usualBody } from "../route.js";
import { nodeJson, serviceJson, serviceNodeJson } from "../messages/shapes.js";

export function nodeChoice(request: ApiRequest, { agent }: Api): NodeChoice {
  return { NodeMetaFilters: nodeMetaOf(request), Source: sourceOf(request, agent.identity) };
}

export const byService = {
  discovery: true,
  missing: "Missing service name",
  args: (request: ApiRequest, api: Api): ByService => ({
    ServiceName: request.argument,
    ...nodeChoice(request, api),
    ...tagFieldsOf(request),
  }),
};

export const byNode = {
  discovery: true,
  missing: "Missing node name",
  args: ({ argument }: ApiRequest): ByNode => ({ Node: argument }),
};

/** Old examples put a token in the body. As in Consul, the request's own token is the one that counts. */
const writeFields = { Token: ignored, WriteRequest: ignored };

export const registration = struct({
  ...nodeFields,
  ...writeFields,
  NodeMeta: textMap,
  Service: catalogService,
  Check: catalogCheck,
  Checks: list(catalogCheck),
  SkipNodeUpdate: boolean,
});

const deregistration = struct({
  ...tenant,
  ...writeFields,
  Datacenter: text,
  Node: text,
  Address: ignored,
  ServiceID: text,
  CheckID: text,
  PeerName: text,
});

function write(
  path: string,
  method: "Catalog.Register" | "Catalog.Deregister",
  reader: Reader<{ Datacenter?: string }>,
): Route {
  return {
    method: "PUT",
    path,
    access: "servers",
    maxBodyBytes: usualBody,
    async handle(api, request) {
      const body = request.body(reader);
      await forward(api, request, method, { ...body, Datacenter: body.Datacenter || undefined });
      return { json: true };
    },
  };
}

const servicesById = (services: Record<string, NodeService>): object =>
  Object.fromEntries(Object.entries(services).map(([id, service]) => [id, serviceJson(service)]));

export const catalogRoutes: Route[] = [
  write("/v1/catalog/register", "Catalog.Register", registration),
  write("/v1/catalog/deregister", "Catalog.Deregister", deregistration),
  readRoute("/v1/catalog/datacenters", "Catalog.ListDatacenters", { cache: "keep", json: (names) => names }),
  readRoute("/v1/catalog/nodes", "Catalog.ListNodes", {
    discovery: true,
    args: nodeChoice,
    json: ({ Nodes }) => Nodes?.map(nodeJson) ?? [],
  }),
  readRoute("/v1/catalog/services", "Catalog.ListServices", {
    discovery: true,
    cache: "follow",
    args: (request) => ({ NodeMetaFilters: nodeMetaOf(request) }),
    json: ({ Services }) => Services ?? {},
  }),
  readRoute("/v1/catalog/service/*", "Catalog.ServiceNodes", {
    ...byService,
    cache: "follow",
    json: ({ ServiceNodes }) => ServiceNodes?.map(serviceNodeJson) ?? [],
  }),
  readRoute("/v1/catalog/node/*", "Catalog.NodeServices", {
    ...byNode,
    json: ({ NodeServices: found }) =>
      found && { Node: nodeJson(found.Node), Services: found.Services && servicesById(found.Services) },
  }),
  readRoute("/v1/catalog/node-services/*", "Catalog.NodeServiceList", {
    ...byNode,
    json: ({ NodeServices: found }) => ({
      Node: found?.Node ? nodeJson(found.Node) : null,
      Services: found?.Services?.map((service) => serviceJson(service)) ?? null,
    }),
  }),
];
