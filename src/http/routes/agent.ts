import { hasCode, messageOf } from "../../runtime/errors.js";
import { CONSUL_BUILD_DATE, CONSUL_VERSION } from "../../runtime/version.js";
import { waitFor } from "../../runtime/wait.js";
import { agentRead, agentWrite, permission, readable } from "../access.js";
import { applyFilter, type FieldType } from "../filter/compile.js";
import { EMPTY, HttpError, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import type { Api, Route } from "../route.js";
import { memberJson, selfJson } from "../reports/self.js";

const MEMBER_FIELDS: FieldType = {
  Name: "text",
  Addr: "text",
  Port: "integer",
  Tags: { "*": "text" },
  Status: "integer",
  ProtocolMin: "integer",
  ProtocolMax: "integer",
  ProtocolCur: "integer",
  DelegateMin: "integer",
  DelegateMax: "integer",
  DelegateCur: "integer",
};

async function members(api: Api, request: ApiRequest): Promise<Reply> {
  const segment = request.text("segment") ?? "_all";
  if (segment !== "_all") throw new HttpError(400, "Network segments are a Consul Enterprise feature");
  // A client is in no WAN pool.
  if (request.text("wan")) return { json: null };
  const all = api.agent.membership.members();
  const { items, headers } = await readable(api, request, all, ({ name }) =>
    permission("node", "read", name),
  );
  return { headers, json: applyFilter(request.text("filter"), MEMBER_FIELDS, items.map(memberJson)) };
}

/** For routes on which Consul answers 500 to every failure. */
async function outcomeOf(work: () => unknown): Promise<Reply> {
  try {
    await work();
    return EMPTY;
  } catch (error) {
    throw new HttpError(hasCode(error, "INVALID_ARGUMENT") ? 400 : 500, messageOf(error));
  }
}

async function join({ agent }: Api, request: ApiRequest): Promise<void> {
  if (request.text("wan")) throw new Error("Must be a server to join WAN cluster");
  await agent.membership.join(request.argument);
}

function forceLeave({ agent }: Api, request: ApiRequest): void {
  if (request.has("wan")) throw new Error("Must be a server to force-leave a node from the WAN cluster");
  // Consul tells the pool and then refutes it. We get the same outcome by saying nothing.
  if (request.argument === agent.settings.node) return;
  agent.membership.forceLeave(request.argument, request.has("prune"));
}

function reload({ hooks }: Api): Promise<Reply> {
  if (!hooks.reload) throw new HttpError(501, "This agent has no configuration files to reload");
  return outcomeOf(() => hooks.reload!());
}

/** Answers when the leave ends or, if it closes this HTTP server on the way, just before that. */
function leave({ agent, hooks, closing }: Api): Promise<Reply> {
  return waitFor((resolve, reject) => {
    const answer = (): void => resolve(EMPTY);
    const unsubscribe = closing.on(answer);
    (hooks.leave?.() ?? agent.leave()).then(answer, reject);
    return unsubscribe;
  });
}

export const agentRoutes: Route[] = [
  { method: "GET", path: "/v1/agent/self", access: agentRead, handle: (api) => ({ json: selfJson(api) }) },
  {
    method: "GET",
    path: "/v1/agent/version",
    access: "public",
    handle: () => ({
      json: { SHA: "", BuildDate: CONSUL_BUILD_DATE, HumanVersion: CONSUL_VERSION, FIPS: "" },
    }),
  },
  { method: "GET", path: "/v1/agent/members", access: "filtered", handle: members },
  {
    method: "PUT",
    path: "/v1/agent/join/*",
    missing: "Missing address",
    access: agentWrite,
    handle: (api, request) => outcomeOf(() => join(api, request)),
  },
  {
    method: "PUT",
    path: "/v1/agent/force-leave/*",
    missing: "Missing node name",
    access: () => [permission("operator", "write")],
    handle: (api, request) => outcomeOf(() => forceLeave(api, request)),
  },
  { method: "PUT", path: "/v1/agent/reload", access: agentWrite, handle: reload },
  { method: "PUT", path: "/v1/agent/leave", access: agentWrite, handle: leave },
];
