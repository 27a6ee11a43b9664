import type { CheckDefinition, CheckResult, CheckStatus } from "../../catalog/definitions.js";
import type { CheckEntry } from "../../catalog/entries.js";
import { nameCheck } from "../../catalog/validate.js";
import { checkDefinition } from "../../input/definitions.js";
import { text } from "../../input/shape.js";
import { hasCode } from "../../runtime/errors.js";
import {
  checkWrite,
  nodeWrite,
  onCheck,
  readable,
  unknownId,
  writeIfCheck,
  writeIfService,
} from "../access.js";
import { struct } from "../messages/bodies.js";
import { applyFilter, type FieldType } from "../filter/compile.js";
import { EMPTY, HttpError, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import { type Api, type Route, usualBody, withInput } from "../route.js";

const CHECK_FIELDS: FieldType = {
  Node: "text",
  CheckID: "text",
  Name: "text",
  Status: "text",
  Notes: "text",
  Output: "text",
  ServiceID: "text",
  ServiceName: "text",
  ServiceTags: "texts",
  Type: "text",
  Interval: "text",
  Timeout: "text",
  ExposedPort: "integer",
  PeerName: "text",
};

export function localCheckJson(entry: CheckEntry): object {
  return {
    Interval: "",
    Timeout: "",
    ...entry,
    ExposedPort: 0,
    Definition: {},
    CreateIndex: 0,
    ModifyIndex: 0,
  };
}

/** The answer to a request that has changed a service or a check. */
export function changed({ ownWrites }: Api, kind: "service" | "check", id: string): Reply {
  ownWrites.note({ kind, id });
  return EMPTY;
}

async function list(api: Api, request: ApiRequest): Promise<Reply> {
  const entries = [...api.agent.local.checks.values()].map(({ entry }) => entry);
  // Permissions first, so that a filter cannot be used to learn about what the caller may not read.
  const { items, headers } = await readable(api, request, entries, (entry) => onCheck(entry, "read"));
  const selected = applyFilter(request.text("filter"), CHECK_FIELDS, items);
  return {
    headers,
    json: Object.fromEntries(selected.map((entry) => [entry.CheckID, localCheckJson(entry)])),
  };
}

async function heartbeat(api: Api, id: string, result: CheckResult): Promise<Reply> {
  try {
    await api.agent.registry.updateCheck(id, result);
  } catch (error) {
    if (!hasCode(error, "NOT_FOUND", "INVALID_ARGUMENT")) throw error;
    if (!api.agent.local.checks.has(id)) throw unknownId("check", id);
    throw new HttpError(500, `CheckID ${JSON.stringify(id)} does not have associated TTL`);
  }
  return changed(api, "check", id);
}

function mark(verb: string, status: CheckStatus): Route {
  return {
    method: "PUT",
    path: `/v1/agent/check/${verb}/*`,
    access: checkWrite,
    handle: (api, request) =>
      heartbeat(api, request.argument, { status, output: request.text("note") ?? "" }),
  };
}

const updateBody = struct({ Status: text, Output: text });

function updateOf(request: ApiRequest): CheckResult {
  const { Status: status = "", Output: output = "" } = request.body(updateBody);
  if (status === "passing" || status === "warning" || status === "critical") return { status, output };
  throw new HttpError(400, `Invalid check status: '${status}'`);
}

function definitionOf(request: ApiRequest): CheckDefinition & { id: string } {
  const definition = request.body(checkDefinition);
  if (!definition.name) throw new HttpError(400, "Missing check name");
  // The token that was authorised is the one that writes it to the catalog.
  return nameCheck({ ...definition, token: request.token });
}

function demandOwner({ agent }: Api, serviceId: string | undefined): void {
  if (serviceId && !agent.local.services.has(serviceId))
    throw new HttpError(404, `ServiceID ${JSON.stringify(serviceId)} does not exist`);
}

async function deregister(api: Api, { argument: id }: ApiRequest): Promise<Reply> {
  if (!api.agent.local.checks.has(id)) throw unknownId("check", id);
  await api.agent.registry.deregisterCheck(id);
  return changed(api, "check", id);
}

export const checkRoutes: Route[] = [
  { method: "GET", path: "/v1/agent/checks", access: "filtered", handle: list },
  mark("pass", "passing"),
  mark("warn", "warning"),
  mark("fail", "critical"),
  withInput({
    method: "PUT",
    path: "/v1/agent/check/update/*",
    maxBodyBytes: usualBody,
    input: updateOf,
    access: checkWrite,
    handle: (api, request, result) => heartbeat(api, request.argument, result),
  }),
  withInput({
    method: "PUT",
    path: "/v1/agent/check/register",
    maxBodyBytes: usualBody,
    input: definitionOf,
    access(api, _request, { id, serviceId = "" }) {
      demandOwner(api, serviceId);
      return [...(serviceId ? writeIfService(api, serviceId) : nodeWrite(api)), ...writeIfCheck(api, id)];
    },
    async handle(api, _request, check) {
      demandOwner(api, check.serviceId);
      return changed(api, "check", await api.agent.registry.registerCheck(check, "api"));
    },
  }),
  {
    method: "PUT",
    path: "/v1/agent/check/deregister/*",
    missing: "Missing check ID",
    access: checkWrite,
    handle: deregister,
  },
];
