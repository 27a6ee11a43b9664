import { type Reader, text } from "../../input/shape.js";
import { isMissingAclItem, means } from "../../rpc/server-errors.js";
import { messageOf } from "../../runtime/errors.js";
import { demandAclsEnabled, noSuchToken } from "../access.js";
import * as items from "../messages/acl-items.js";
import { struct } from "../messages/bodies.js";
import { HttpError, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import type { Struct } from "../messages/shapes.js";
import { timeJson } from "../messages/times.js";
import { forward, read, readRoute } from "../reads/forward.js";
import { type Api, guarded, type Route, usualBody } from "../route.js";

/** One kind of thing that the servers keep for ACLs. They all have the same calls, named after the kind. */
interface Kind {
  name: "Token" | "Policy" | "Role" | "BindingRule" | "AuthMethod";
  /** The field of the reply that lists them. */
  plural: string;
  /** The field of the item that a path names, and the same in a call's arguments. */
  key: string;
  argument: string;
  body: Reader<Struct>;
  json(item: Struct): object;
  filters?(request: ApiRequest): object;
}

const TOKEN: Kind = {
  name: "Token",
  plural: "Tokens",
  key: "AccessorID",
  argument: "TokenID",
  body: items.tokenBody,
  json: items.tokenJson,
  filters: (request) => ({
    IncludeLocal: true,
    IncludeGlobal: true,
    Policy: request.text("policy"),
    Role: request.text("role"),
    AuthMethod: request.text("authmethod"),
    ServiceName: request.text("servicename"),
  }),
};

const POLICY: Kind = {
  name: "Policy",
  plural: "Policies",
  key: "ID",
  argument: "PolicyID",
  body: items.policyBody,
  json: items.policyJson,
};

const ROLE: Kind = {
  name: "Role",
  plural: "Roles",
  key: "ID",
  argument: "RoleID",
  body: items.roleBody,
  json: items.roleJson,
  filters: (request) => ({ Policy: request.text("policy") }),
};

const BINDING_RULE: Kind = {
  name: "BindingRule",
  plural: "BindingRules",
  key: "ID",
  argument: "BindingRuleID",
  body: items.bindingRuleBody,
  json: items.bindingRuleJson,
  filters: (request) => ({ AuthMethod: request.text("authmethod") }),
};

const AUTH_METHOD: Kind = {
  name: "AuthMethod",
  plural: "AuthMethods",
  key: "Name",
  argument: "AuthMethodName",
  body: items.authMethodBody,
  json: items.authMethodJson,
};

/** "BindingRule" gives "binding rule". */
const inWords = (name: string): string => name.replace(/\B(?=[A-Z])/g, " ").toLowerCase();
const pathOf = (name: string): string => `/v1/acl/${inWords(name).replace(" ", "-")}`;
const missingOf = ({ name, key }: Kind): string =>
  `Missing ${inWords(name)} ${name === "AuthMethod" ? "name" : key}`;

function listRoute({ name, plural, json, filters }: Kind): Route {
  return readRoute(pathOf(plural), `ACL.${name}List`, {
    args: (request) => filters?.(request) ?? {},
    json: (reply) => (reply as unknown as Record<string, Struct[] | null>)[plural]?.map(json) ?? [],
  });
}

function getRoute(kind: Kind, path = `${pathOf(kind.name)}/*`, argument = kind.argument): Route {
  const name = kind.name as Exclude<Kind["name"], "Token">;
  return {
    method: "GET",
    path,
    missing: missingOf(kind),
    access: "servers",
    async handle(api, request) {
      const { result, headers } = await read(api, request, `ACL.${name}Read`, {
        [argument]: request.argument,
      });
      const item = (result as unknown as Record<string, Struct | null>)[name];
      if (!item) throw new HttpError(404, `Requested ${inWords(name)} does not exist: ACL not found`);
      return { headers, json: kind.json(item) };
    },
  };
}

async function getToken(api: Api, request: ApiRequest): Promise<Reply> {
  const args = {
    TokenID: request.argument,
    TokenIDType: "accessor" as const,
    Expanded: request.has("expanded"),
  };
  const { result, headers } = await read(api, request, "ACL.TokenRead", args);
  if (!result.Token) throw noSuchToken();
  const json = items.tokenJson(result.Token);
  return { headers, json: args.Expanded ? { ...json, ...expansionJson(result as unknown as Struct) } : json };
}

function expansionJson(reply: Struct): object {
  const {
    NamespaceDefaultPolicyIDs,
    NamespaceDefaultRoleIDs,
    AgentACLDefaultPolicy,
    AgentACLDownPolicy,
    ResolvedByAgent,
  } = reply;
  return {
    ExpandedPolicies: (reply.ExpandedPolicies as Struct[] | null)?.map(items.policyJson) ?? null,
    ExpandedRoles: (reply.ExpandedRoles as Struct[] | null)?.map(items.roleJson) ?? null,
    NamespaceDefaultPolicyIDs,
    NamespaceDefaultRoleIDs,
    AgentACLDefaultPolicy,
    AgentACLDownPolicy,
    ResolvedByAgent,
  };
}

function put(path: string, write: (api: Api, request: ApiRequest) => Promise<unknown>): Route {
  return {
    method: "PUT",
    path,
    access: "servers",
    maxBodyBytes: usualBody,
    handle: async (api, request) => ({ json: await write(api, request) }),
  };
}

function writeRoutes(kind: Kind): Route[] {
  const { name, key, argument, body, json } = kind;
  const path = pathOf(name);
  // The caller makes up a method's name, and may make up a token's ID. The servers make up the others.
  const mayNameItself = kind === TOKEN || kind === AUTH_METHOD;

  async function set(api: Api, request: ApiRequest): Promise<object> {
    const item = request.body(body);
    const id = request.argument;
    if (id && item[key] && item[key] !== id)
      throw new HttpError(400, `${name} ${key} in URL and payload do not match`);
    if (!id && item[key] && !mayNameItself)
      throw new HttpError(400, `Cannot specify the ID when creating a new ${inWords(name)}`);
    const stored = id ? { ...item, [key]: id } : item;
    const args = kind === TOKEN ? { ACLToken: stored, Create: !id } : { [name]: stored };
    return json(await forward(api, request, `ACL.${name}Set`, args));
  }

  async function remove(api: Api, request: ApiRequest): Promise<Reply> {
    await forward(api, request, `ACL.${name}Delete`, { [argument]: request.argument }).catch(
      (error: unknown) => {
        throw isMissingAclItem(error) ? new HttpError(404, `Cannot find ${inWords(name)} to delete`) : error;
      },
    );
    return { json: true };
  }

  return [
    put(path, set),
    put(`${path}/*`, set),
    { method: "DELETE", path: `${path}/*`, missing: missingOf(kind), access: "servers", handle: remove },
  ];
}

async function clone(api: Api, request: ApiRequest): Promise<object> {
  const ACLToken = { ...request.body(items.tokenBody, {}), AccessorID: request.argument };
  return items.tokenJson(await forward(api, request, "ACL.TokenClone", { ACLToken, Create: true }));
}

const bootstrapBody = struct({ BootstrapSecret: text });

async function bootstrap(api: Api, request: ApiRequest): Promise<object> {
  const args = { ...request.body(bootstrapBody, {}), Token: "" };
  const token = await forward(api, request, "ACL.BootstrapTokens", args).catch((error: unknown) => {
    if (!means(error, "ACLs were bootstrapped")) throw error;
    throw new HttpError(403, `Permission denied: rpc error making call: ${messageOf(error)}`);
  });
  return { ID: token.SecretID, ...items.tokenJson(token) };
}

export const aclManagementRoutes = guarded(demandAclsEnabled, [
  put("/v1/acl/bootstrap", bootstrap),
  readRoute("/v1/acl/replication", "ACL.ReplicationStatus", {
    json: (status) => ({
      LastErrorMessage: "",
      ...status,
      LastSuccess: timeJson(status.LastSuccess),
      LastError: timeJson(status.LastError),
    }),
  }),
  { method: "GET", path: "/v1/acl/token/*", missing: missingOf(TOKEN), access: "servers", handle: getToken },
  put("/v1/acl/token/*/clone", clone),
  ...[POLICY, ROLE, BINDING_RULE, AUTH_METHOD].map((kind) => getRoute(kind)),
  getRoute({ ...POLICY, key: "Name" }, "/v1/acl/policy/name/*", "PolicyName"),
  getRoute({ ...ROLE, key: "Name" }, "/v1/acl/role/name/*", "RoleName"),
  ...[TOKEN, POLICY, ROLE, BINDING_RULE, AUTH_METHOD].flatMap((kind) => [
    listRoute(kind),
    ...writeRoutes(kind),
  ]),
]);
