import { maintenanceCheckId } from "../../agent/maintenance.js";
import type { CheckStatus, ServiceDefinition } from "../../catalog/definitions.js";
import type { ServiceEntry } from "../../catalog/entries.js";
import { worstStatus } from "../../catalog/health.js";
import { nameService } from "../../catalog/validate.js";
import { serviceDefinition } from "../../input/definitions.js";
import type { AclQuestion } from "../../rpc/types.js";
import {
  nodeWrite,
  permission,
  readable,
  serviceWrite,
  unknownId,
  writeIfCheck,
  writeIfService,
} from "../access.js";
import { applyFilter, type FieldType } from "../filter/compile.js";
import { blockLocally } from "../reads/local-wait.js";
import { HttpError, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import { type Api, type Route, usualBody, withInput } from "../route.js";
import { unlessEmpty } from "../messages/shapes.js";
import { asHeader } from "../serving/request-path.js";
import { changed, localCheckJson } from "./checks.js";

const SERVICE_FIELDS: FieldType = {
  Kind: "text",
  ID: "text",
  Service: "text",
  Tags: "texts",
  Meta: { "*": "text" },
  Port: "integer",
  Address: "text",
  SocketPath: "text",
  PeerName: "text",
  TaggedAddresses: { "*": { Address: "text", Port: "integer" } },
  Weights: { Passing: "integer", Warning: "integer" },
  EnableTagOverride: "boolean",
  // Never set here, but clients filter on them to leave the mesh out.
  Connect: { Native: "boolean" },
  Proxy: { DestinationServiceName: "text", DestinationServiceID: "text" },
};

const HEALTH_STATUS: Record<CheckStatus, number> = { passing: 200, warning: 429, critical: 503 };

const readOf = (name: string): AclQuestion => permission("service", "read", name);
const entriesOf = ({ agent }: Api): ServiceEntry[] =>
  [...agent.local.services.values()].map(({ entry }) => entry);

function localServiceJson({ agent }: Api, entry: ServiceEntry): object {
  return {
    ...entry,
    TaggedAddresses: unlessEmpty(entry.TaggedAddresses),
    Datacenter: agent.settings.datacenter,
  };
}

async function list(api: Api, request: ApiRequest): Promise<Reply> {
  const { items, headers } = await readable(api, request, entriesOf(api), (entry) => readOf(entry.Service));
  const selected = applyFilter(request.text("filter"), SERVICE_FIELDS, items);
  return {
    headers,
    json: Object.fromEntries(selected.map((entry) => [entry.ID, localServiceJson(api, entry)])),
  };
}

/** The service with this ID, if there is one and the caller may read it. */
async function find({ agent }: Api, request: ApiRequest): Promise<ServiceEntry | undefined> {
  const entry = agent.local.services.get(request.argument)?.entry;
  if (entry) await agent.authorizer.demand(request.token, [readOf(entry.Service)]);
  return entry;
}

async function get(api: Api, request: ApiRequest): Promise<Reply> {
  const json = await blockLocally(api, request, {
    changes: api.agent.local.changed,
    matters: ({ kind, id }) => kind === "service" && id === request.argument,
    async look() {
      const entry = await find(api, request);
      if (!entry) throw new HttpError(404, `unknown service ID: ${request.argument}`);
      const hash = process.getBuiltinModule("node:crypto").createHash("sha256").update(JSON.stringify(entry));
      return { ...localServiceJson(api, entry), ContentHash: hash.digest("hex").slice(0, 16) };
    },
    isNews: ({ ContentHash }) => ContentHash !== request.text("hash"),
  });
  return { headers: { "X-Consul-ContentHash": json.ContentHash }, json };
}

function healthOf(
  api: Api,
  service: ServiceEntry,
): { AggregatedStatus: string; Service: object; Checks: object[] } {
  const { agent } = api;
  const Checks = [...agent.local.checksOf(service.ID), ...agent.local.checksOf("")].map(({ entry }) => entry);
  const inMaintenance = Checks.some(({ Type }) => Type === "maintenance");
  const status = agent.local.isWithheld(service.ID) ? "critical" : worstStatus(Checks);
  return {
    AggregatedStatus: inMaintenance ? "maintenance" : status,
    Service: localServiceJson(api, service),
    Checks: Checks.map(localCheckJson),
  };
}

/** For load balancers, which look only at the status. `reason` is a health status, or says what was not found. */
function healthReply(request: ApiRequest, status: number, reason: string, json: unknown): Reply {
  const wantsText =
    request.message.headers.accept?.startsWith("text/plain") || request.text("format") === "text";
  const headers = { "X-Consul-Reason": asHeader(reason) };
  return wantsText ? { status, headers, text: reason } : { status, headers, json };
}

const statusFor = (health: string): number => HEALTH_STATUS[health as CheckStatus] ?? HEALTH_STATUS.critical;

async function healthById(api: Api, request: ApiRequest): Promise<Reply> {
  const service = await find(api, request);
  if (!service) {
    const none = { AggregatedStatus: "critical", Service: null, Checks: null };
    return healthReply(request, 404, `ServiceId ${request.argument} not found`, none);
  }
  const health = healthOf(api, service);
  return healthReply(request, statusFor(health.AggregatedStatus), health.AggregatedStatus, health);
}

function healthByName(api: Api, request: ApiRequest): Reply {
  const instances = entriesOf(api)
    .filter((service) => service.Service === request.argument)
    .map((service) => healthOf(api, service));
  const [worst] = instances
    .map((health) => health.AggregatedStatus)
    .sort((a, b) => statusFor(b) - statusFor(a));
  if (!worst) return healthReply(request, 404, `ServiceName ${request.argument} Not Found`, []);
  return healthReply(request, statusFor(worst), worst, instances);
}

function definitionOf(request: ApiRequest): ServiceDefinition {
  // The token that was authorised is the one that writes it all to the catalog.
  const { checks, ...service } = request.body(serviceDefinition);
  return {
    ...service,
    token: request.token,
    checks: checks?.map((check) => ({ ...check, token: undefined })),
  };
}

/** An ID that is taken, by a service or by a check, also needs the right to change its present holder. */
function needsToRegister(api: Api, _request: ApiRequest, definition: ServiceDefinition): AclQuestion[] {
  const { service, checks } = nameService(definition);
  const replacedChecks = checks.flatMap(({ id }) => writeIfCheck(api, id));
  return [
    permission("service", "write", service.name),
    ...writeIfService(api, service.id),
    ...replacedChecks,
  ];
}

async function register(api: Api, request: ApiRequest, service: ServiceDefinition): Promise<Reply> {
  const replaceChecks = request.flag("replace-existing-checks");
  return changed(api, "service", await api.agent.registry.registerService(service, "api", replaceChecks));
}

async function deregister(api: Api, { argument: id }: ApiRequest): Promise<Reply> {
  if (!api.agent.local.services.has(id)) throw unknownId("service", id);
  await api.agent.registry.deregisterService(id);
  return changed(api, "service", id);
}

function maintenance(path: string, access: Route["access"], missing?: string): Route {
  return withInput({
    method: "PUT",
    path,
    missing,
    input(request) {
      const enable = request.text("enable");
      if (enable === undefined) throw new HttpError(400, "Missing value for enable");
      return request.flag("enable", `Invalid value for enable: ${JSON.stringify(enable)}`);
    },
    access,
    async handle(api, request, enable) {
      const id = request.argument;
      if (id && !api.agent.local.services.has(id)) throw unknownId("service", id);
      const wanted = { enable, reason: request.text("reason"), token: request.token };
      await api.agent.registry.setMaintenance(id, wanted, "api");
      return changed(api, "check", maintenanceCheckId(id));
    },
  });
}

export const serviceRoutes: Route[] = [
  { method: "GET", path: "/v1/agent/services", access: "filtered", handle: list },
  { method: "GET", path: "/v1/agent/service/*", access: "filtered", handle: get },
  {
    method: "GET",
    path: "/v1/agent/health/service/id/*",
    missing: "Missing serviceID",
    access: "filtered",
    handle: healthById,
  },
  {
    method: "GET",
    path: "/v1/agent/health/service/name/*",
    missing: "Missing service Name",
    access: (_api, { argument }) => [readOf(argument)],
    handle: healthByName,
  },
  withInput({
    method: "PUT",
    path: "/v1/agent/service/register",
    maxBodyBytes: usualBody,
    input: definitionOf,
    access: needsToRegister,
    handle: register,
  }),
  {
    method: "PUT",
    path: "/v1/agent/service/deregister/*",
    missing: "Missing service ID",
    access: serviceWrite,
    handle: deregister,
  },
  maintenance("/v1/agent/service/maintenance/*", serviceWrite, "Missing service ID"),
  maintenance("/v1/agent/maintenance", nodeWrite),
];
