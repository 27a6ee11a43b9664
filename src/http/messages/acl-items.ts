// Tokens, policies, roles, binding rules and auth methods: their request bodies, and their JSON.
import { defaultTenant, enterprise } from "../../input/definitions.js";
import { boolean, ignored, list, text } from "../../input/shape.js";
import { indexes, nanoseconds, opaque, struct, tenant, texts } from "./bodies.js";
import { base64, type Struct, withoutZeros } from "./shapes.js";
import { durationJson, goTime, timeJson } from "./times.js";

/** Clients send back what they have read, with the fields that the servers fill in. */
const common = { Description: text, Hash: ignored, ...tenant, ...indexes };
const links = list(struct({ ID: text, Name: text }));
const templateVariables = struct({ Name: text });
const grants = {
  Policies: links,
  ServiceIdentities: list(struct({ ServiceName: text, Datacenters: texts })),
  NodeIdentities: list(struct({ NodeName: text, Datacenter: text })),
  // Since Consul 1.17.
  TemplatedPolicies: list(
    struct({
      TemplateID: text,
      TemplateName: text,
      TemplateVariables: templateVariables,
      Datacenters: texts,
    }),
  ),
};

export const tokenBody = struct({
  ...common,
  ...grants,
  AccessorID: text,
  SecretID: text,
  Roles: links,
  Local: boolean,
  AuthMethod: text,
  AuthMethodNamespace: defaultTenant,
  ExpirationTime: goTime,
  ExpirationTTL: nanoseconds,
  CreateTime: ignored,
});

export const policyBody = struct({ ...common, ID: text, Name: text, Rules: text, Datacenters: texts });
export const roleBody = struct({ ...common, ...grants, ID: text, Name: text });

export const bindingRuleBody = struct({
  ...common,
  ID: text,
  AuthMethod: text,
  Selector: text,
  BindType: text,
  BindName: text,
  BindVars: templateVariables,
});

export const authMethodBody = struct({
  ...common,
  Name: text,
  Type: text,
  DisplayName: text,
  MaxTokenTTL: nanoseconds,
  TokenLocality: text,
  Config: opaque,
  NamespaceRules: enterprise,
});

/** Leaves out what is empty, except for the fields in `always`. */
function itemJson(item: Struct, always: string[]): Struct {
  const json = withoutZeros(item);
  for (const field of always) if (field in item) json[field] = item[field];
  if ("Hash" in item) json.Hash = base64(item.Hash as Buffer | null);
  return json;
}

export function tokenJson(token: object): object {
  const json = itemJson(token as Struct, ["SecretID", "Description", "Local"]);
  return {
    ...json,
    CreateTime: timeJson(json.CreateTime),
    ExpirationTime: timeJson(json.ExpirationTime),
    // A relic of the ACL system before Consul 1.4.
    Type: undefined,
  };
}

export function policyJson(policy: Struct): object {
  // Only a listed policy, which comes without its rules, shows that it has no datacenters.
  const always = ["Description", "Rules" in policy ? "Rules" : "Datacenters"];
  return { ...itemJson(policy, always), Syntax: undefined };
}

export function roleJson(role: Struct): object {
  return itemJson(role, ["Description"]);
}

export function bindingRuleJson(rule: Struct): object {
  return itemJson(rule, ["Description", "Selector"]);
}

export function authMethodJson(method: Struct): object {
  const MaxTokenTTL = method.MaxTokenTTL ? durationJson(method.MaxTokenTTL) : undefined;
  return { ...itemJson(method, ["Config"]), MaxTokenTTL };
}
