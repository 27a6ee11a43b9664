import type { AclQuestion } from "../rpc/types.js";
import { TsagentError } from "../runtime/errors.js";
import { type Headers, HttpError } from "./messages/reply.js";
import type { ApiRequest } from "./messages/request.js";
import type { Api } from "./route.js";

/** The permissions that Consul's client asks for on its own routes. */

type Level = "read" | "write";

export function permission(Resource: string, Access: Level, Segment = ""): AclQuestion {
  return { Resource, Segment, Access };
}

const onThisNode =
  (resource: string, level: Level) =>
  ({ agent }: Api): AclQuestion[] => [permission(resource, level, agent.identity.node)];

export const agentRead = onThisNode("agent", "read");
export const agentWrite = onThisNode("agent", "write");
export const nodeWrite = onThisNode("node", "write");

/** A check is governed by its service, or else by its node. */
export function onCheck(check: { Node: string; ServiceName: string }, level: Level): AclQuestion {
  return check.ServiceName
    ? permission("service", level, check.ServiceName)
    : permission("node", level, check.Node);
}

/** Write on the service that has this ID. If there is none, no permission is needed. */
export function writeIfService({ agent }: Api, id: string): AclQuestion[] {
  const service = agent.local.services.get(id);
  return service ? [permission("service", "write", service.entry.Service)] : [];
}

export function writeIfCheck({ agent }: Api, id: string): AclQuestion[] {
  const check = agent.local.checks.get(id);
  return check ? [onCheck(check.entry, "write")] : [];
}

/** In Consul's words, by which some clients know to register again. */
export function unknownId(kind: "service" | "check", id: string): HttpError {
  const hint = `Ensure that the ${kind} ID is passed, not the ${kind} name.`;
  return new HttpError(404, `Unknown ${kind} ID ${JSON.stringify(id)}. ${hint}`);
}

/** Permissions go by name, and an unknown ID has none. */
function writeExisting(kind: "service" | "check", find: typeof writeIfCheck) {
  return (api: Api, { argument }: ApiRequest): AclQuestion[] => {
    const needs = find(api, argument);
    if (needs.length === 0) throw unknownId(kind, argument);
    return needs;
  };
}

export const serviceWrite = writeExisting("service", writeIfService);
export const checkWrite = writeExisting("check", writeIfCheck);

/** The items that the caller may read. An unknown token is refused even when there are none. */
export async function readable<Item>(
  api: Api,
  request: ApiRequest,
  items: Item[],
  needFor: (item: Item) => AclQuestion,
): Promise<{ items: Item[]; headers?: Headers }> {
  const { authorizer } = api.agent;
  if (!authorizer.enabled) return { items };
  const allowed = await authorizer.allows(
    request.token,
    items.length > 0 ? items.map(needFor) : agentRead(api),
  );
  const kept = items.filter((_, at) => allowed[at]);
  // As in Consul, an anonymous caller is not told that results were filtered.
  const tell = kept.length < items.length && request.token !== undefined;
  return { items: kept, headers: tell ? { "X-Consul-Results-Filtered-By-ACLs": "true" } : undefined };
}

export function demandAclsEnabled({ agent }: Api): void {
  if (!agent.authorizer.enabled) throw new HttpError(401, "ACL support disabled");
}

/** What newer servers refuse a read of a token with, where older ones answer with nothing. */
export function noSuchToken(): TsagentError {
  return new TsagentError("TOKEN_NOT_FOUND", "token does not exist: ACL not found");
}
