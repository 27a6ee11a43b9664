/**
 * Every route, with the least rules that open it. In order: later rows use what earlier ones made.
 * `$me` is the client's node. Without a permission a row is refused, unless it says what is `hidden` or is `open`.
 */
export interface Row {
  request: string;
  rules: string;
  body?: unknown;
  /** Text that only the right token gets to see. */
  hidden?: string;
  /** Anyone gets the same answer. */
  open?: boolean;
  /** The client of Consul 1.7 or 1.8, which CI compares with, does not serve it. */
  oursOnly?: boolean;
  /** The answer has no end, so only its status is read. */
  endless?: boolean;
  /** The status with the right token, if not 200. */
  status?: number;
  save?: string;
}

const rule = (resource: string, policy: string, name?: string) =>
  name === undefined
    ? `${resource} = "${policy}"\n`
    : `${resource}_prefix "${name}" { policy = "${policy}" }\n`;
const rows = (rules: string, extras: Partial<Row>, ...requests: string[]): Row[] =>
  requests.map((request) => ({ request: request.replace(" ", " /v1/"), rules, ...extras }));

const agentRead = rule("agent", "read", "");
const agentWrite = rule("agent", "write", "");
const nodeRead = rule("node", "read", "");
const nodeWrite = rule("node", "write", "");
const webRead = rule("service", "read", "web");
const webWrite = rule("service", "write", "web");
const discovery = nodeRead + webRead;
const key = (policy: string) => rule("key", policy, "app");
const session = (policy: string) => rule("session", policy, "");
const query = (policy: string) => rule("query", policy, "");
const external = {
  Node: "ext",
  Address: "10.1.1.1",
  Service: { Service: "web" },
  Check: { Name: "web-up", ServiceID: "web", Status: "passing" },
};
const Coord = { Vec: Array(8).fill(0), Error: 1, Adjustment: 0, Height: 0.1 };
const namedQuery = { Name: "q-$me", Service: { Service: "web" } };

export const TABLE: Row[] = [
  rows(
    "",
    { open: true },
    "GET status/leader",
    "GET status/peers",
    "GET catalog/datacenters",
    "GET coordinate/datacenters",
  ),
  rows("", { open: true, oursOnly: true }, "GET agent/version", "GET tsagent/ready", "HEAD tsagent/ready"),
  rows(agentRead, {}, "GET agent/self", "GET agent/metrics"),
  rows(agentRead, { endless: true }, "GET agent/monitor"),
  rows(agentRead, { oursOnly: true }, "GET tsagent/status", "GET agent/metrics?format=prometheus"),
  rows(agentRead, { oursOnly: true, endless: true }, "GET agent/metrics/stream"),
  rows(rule("operator", "read"), {}, "GET agent/host", "GET operator/raft/configuration"),
  rows(rule("operator", "read"), {}, "GET operator/autopilot/configuration"),
  rows(rule("operator", "write"), { body: {} }, "PUT operator/autopilot/configuration"),
  rows(rule("operator", "write"), { status: 500 }, "DELETE operator/raft/peer?id=none"),
  rows(rule("acl", "write"), { endless: true }, "GET snapshot"),
  rows(rule("acl", "write"), { status: 500, oursOnly: true }, "PUT snapshot"),
  rows(rule("operator", "write") + agentWrite, { status: 500 }, "PUT agent/force-leave/nobody"),
  rows(agentWrite, {}, "PUT agent/join/$server", "PUT agent/reload"),
  rows(agentWrite, { body: { Token: "" } }, "PUT agent/token/replication"),
  rows(nodeRead, { hidden: "$me" }, "GET agent/members", "GET catalog/nodes"),

  rows(webWrite, { body: { Name: "web", Check: { TTL: "1h" } } }, "PUT agent/service/register"),
  rows(webWrite, { body: { Name: "more", ServiceID: "web", TTL: "1h" } }, "PUT agent/check/register"),
  rows(
    webWrite,
    {},
    "PUT agent/check/deregister/more",
    ...["fail", "warn", "pass"].map((verb) => `PUT agent/check/${verb}/service:web`),
  ),
  rows(webWrite, { body: { Status: "passing" } }, "PUT agent/check/update/service:web"),
  rows(webWrite, {}, "PUT agent/service/maintenance/web?enable=false"),
  rows(webRead, { hidden: "web" }, "GET agent/services", "GET agent/checks"),
  rows(
    webRead,
    {},
    "GET agent/service/web",
    "GET agent/health/service/id/web",
    "GET agent/health/service/name/web",
  ),
  rows(nodeWrite, { body: { Name: "disk", TTL: "1h" } }, "PUT agent/check/register"),
  rows(nodeRead, { hidden: "disk" }, "GET agent/checks"),
  rows(
    nodeWrite,
    {},
    "PUT agent/check/pass/disk",
    "PUT agent/check/deregister/disk",
    "PUT agent/maintenance?enable=false",
  ),
  rows(webWrite, {}, "PUT agent/service/deregister/web"),
  rows(rule("event", "write", "deploy"), {}, "PUT event/fire/deploy"),
  rows(rule("event", "read", "deploy"), { hidden: "deploy" }, "GET event/list"),

  rows(nodeWrite + webWrite, { body: external }, "PUT catalog/register"),
  rows(
    discovery,
    { hidden: "web" },
    "GET catalog/services",
    "GET catalog/service/web",
    "GET catalog/node/ext",
    "GET catalog/node-services/ext",
    "GET health/service/web",
    "GET health/service/web?cached",
    "GET health/checks/web",
    "GET health/node/ext",
    "GET health/state/any",
  ),
  rows(nodeWrite, { body: { Node: "ext", Coord } }, "PUT coordinate/update"),
  rows(key("write"), { body: "value" }, "PUT kv/app"),
  rows(key("read"), {}, "GET kv/app"),
  rows(key("read"), { hidden: "app" }, "GET kv/?keys", "GET kv/?recurse"),
  rows(key("write"), { hidden: "CreateIndex", body: [{ KV: { Verb: "set", Key: "app" } }] }, "PUT txn"),
  rows(key("write"), {}, "DELETE kv/app"),
  rows(session("write"), { save: "session" }, "PUT session/create"),
  rows(
    session("read"),
    { hidden: "$session" },
    "GET session/info/$session",
    "GET session/list",
    "GET session/node/$me",
  ),
  rows(session("write"), {}, "PUT session/renew/$session", "PUT session/destroy/$session"),
  rows(query("write"), { body: namedQuery, save: "query" }, "POST query"),
  rows(query("write"), { body: namedQuery }, "PUT query/$query"),
  rows(query("read"), { hidden: "$query" }, "GET query"),
  rows(query("read"), {}, "GET query/$query", "GET query/$query/explain"),
  rows(discovery, { hidden: "10.1.1.1" }, "GET query/$query/execute", "GET query/$query/execute?cached"),
  rows(query("write"), {}, "DELETE query/$query"),
  rows(rule("keyring", "read"), { oursOnly: true }, "GET operator/keyring"),
  rows(
    rule("keyring", "write"),
    { oursOnly: true, body: { Key: "$key" } },
    "POST operator/keyring",
    "DELETE operator/keyring",
  ),
  rows(rule("keyring", "write"), { oursOnly: true, body: { Key: "$primaryKey" } }, "PUT operator/keyring"),
  rows(nodeRead, { hidden: "Coord" }, "GET coordinate/node/ext", "GET coordinate/nodes"),
  rows(nodeWrite, { body: { Node: "ext" } }, "PUT catalog/deregister"),
  rows(agentWrite, { oursOnly: true }, "PUT agent/leave"),
].flat();
