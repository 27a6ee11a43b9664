import type { Case } from "./compare.js";

/** The requests of the differential test under ACLs, in order. Unless they say otherwise, they have the first token. */

type Extras = Omit<Case, "request">;
const ask = (request: string, extras: Extras = {}): Case => ({
  request: request.replace(" ", " /v1/"),
  token: "$rootSecret",
  ...extras,
});
const get = (paths: string[], extras?: Extras) => paths.map((path) => ask(`GET ${path}`, extras));
const put = (path: string, body?: unknown, extras?: Extras) => ask(`PUT acl/${path}`, { body, ...extras });

const NO_SUCH_ID = "00000000-1111-2222-3333-444444444444";
const ANONYMOUS = { token: undefined };
const wording = { differs: "wording" } as const;
const Rules = 'service_prefix "" { policy = "read" }';
const ServiceIdentities = [{ ServiceName: "web", Datacenters: ["dc1"] }];

const bootstrap = [
  put("bootstrap", undefined, { ...ANONYMOUS, save: "root" }),
  put("bootstrap", undefined, { ...ANONYMOUS, ...wording }),
  get(["acl/replication", "acl/token/self"]),
  get(["acl/token/self"], { token: NO_SUCH_ID }),
  get(["acl/token/self"], ANONYMOUS),
  get(["agent/services", "event/list", "catalog/nodes"], { token: NO_SUCH_ID }),
  get(["agent/self"], { ...ANONYMOUS, ...wording }),
  get(["acl/policies", "operator/autopilot/health"], ANONYMOUS),
  get(["snapshot"], { ...ANONYMOUS, dataSince: "1.16" }),
];

const policies = [
  put("policy", { Name: "reader", Rules, Datacenters: ["dc1"] }, { save: "policy" }),
  put("policy", { Name: "empty", Description: "ü", Datacenters: null, Hash: null }, { save: "empty" }),
  put("policy/$policy", { ID: "$policy", Name: "reader", Rules, Hash: "AAAA", CreateIndex: 1 }),
  put("policy", { Name: "reader" }),
  put("policy", { Name: "bad", Rules: "nonsense {" }),
  put("policy", { ID: NO_SUCH_ID, Name: "own" }),
  put("policy/$policy", { ID: NO_SUCH_ID }),
  put("policy", { Name: "x", Rule: "" }, wording),
  get([
    "acl/policy/$policy",
    "acl/policy/$empty?stale",
    `acl/policy/${NO_SUCH_ID}`,
    "acl/policy/",
    "acl/policy/name/",
  ]),
  get(["acl/policy/name/reader"]),
  get(["acl/policies"], { unordered: true, dataSince: "1.16" }),
];

const roles = [
  put("role", { Name: "ops", Policies: [{ Name: "reader" }], ServiceIdentities }, { save: "role" }),
  put("role/$role", { Name: "ops", Description: "on call", Policies: [{ ID: "$policy" }] }),
  put("role/$role", { ID: NO_SUCH_ID }),
  get(["acl/role/$role", "acl/role/name/ops", "acl/role/name/none", "acl/roles", "acl/roles?policy=$empty"]),
];

const ExpirationTime = "2200-01-02T15:04:05.123456789Z";
const tokens = [
  put("token", { Description: "app", Roles: [{ Name: "ops" }], ServiceIdentities }, { save: "app" }),
  put("token/$app", { Policies: [{ Name: "reader" }], CreateTime: "0001-01-01T00:00:00Z" }),
  put("token/$app/clone", { Description: "copy" }, { save: "copy" }),
  put("token/$app", { AccessorID: NO_SUCH_ID }, wording),
  // Older servers allow a day at most.
  put("token", { ExpirationTime }, { statusSince: ["1.16", 500] }),
  put("token", { ExpirationTime: "tomorrow" }, wording),
  get(["acl/token/$app", "acl/token/", `acl/token/${NO_SUCH_ID}`]),
  get(["acl/token/$app", "acl/token/self"], { token: "$appSecret" }),
  get(["acl/token/$app?expanded", "acl/tokens", "acl/tokens?policy=$policy"], {
    unordered: true,
    dataSince: "1.16",
  }),
  put(
    "token",
    { Local: true, NodeIdentities: [{ NodeName: "n", Datacenter: "dc1" }] },
    { dataSince: "1.8.1" },
  ),
  ask("DELETE acl/token/$copy"),
  ask("DELETE acl/token/$copy", { statusSince: ["1.15", 200] }),
];

const method = {
  Name: "k8s",
  Type: "kubernetes",
  Config: { Host: "$k8sHost", CACert: "$k8sCa", ServiceAccountJWT: "$k8sJwt" },
};
const rule = { AuthMethod: "k8s", BindType: "service", BindName: "web" };
const login = { AuthMethod: "k8s", BearerToken: "$bearer", Meta: { pod: "1" } };
const logins = [
  put("auth-method", method),
  put("binding-rule", rule, { save: "rule" }),
  put("binding-rule/$rule", { ...rule, Selector: "serviceaccount.name != x" }),
  get(["acl/auth-method/k8s", "acl/auth-method/none", "acl/auth-methods", "acl/auth-method/"]),
  get(["acl/binding-rule/$rule", "acl/binding-rules", "acl/binding-rules?authmethod=none"]),
  ask("POST acl/login", { body: login, save: "login" }),
  ask("POST acl/login", { body: { ...login, AuthMethod: "none" } }),
  ...[undefined, "$loginSecret", "$loginSecret"].map((token) => ask("POST acl/logout", { token })),
  put("auth-method/k8s", { ...method, MaxTokenTTL: "5m", DisplayName: "Pods" }, { dataSince: "1.8" }),
  put("auth-method/other", method),
];

const removals = ["binding-rule/$rule", "auth-method/k8s", "role/$role", "policy/$empty"].flatMap((path) => [
  ask(`DELETE acl/${path}`),
  ask(`DELETE acl/${path}`, { statusSince: ["1.15", 200] }),
]);

export const ACL_CASES: Case[] = [bootstrap, policies, roles, tokens, logins, removals].flat(2);
