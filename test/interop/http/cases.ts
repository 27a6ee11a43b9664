import type { Case } from "./compare.js";

/** The requests of the differential test, in order: later ones read what earlier ones wrote. */

type Extras = Omit<Case, "request">;
const each = (method: string, paths: string[], extras: Extras = {}): Case[] =>
  paths.map((path) => ({ request: `${method} /v1/${path}`, ...extras }));
const get = (paths: string[], extras?: Extras) => each("GET", paths, extras);
const put = (path: string, body?: unknown, extras?: Extras) => each("PUT", [path], { body, ...extras });
const filters = (path: string, expressions: string[], extras?: Extras) =>
  get(
    expressions.map((expression) => `${path}?filter=${encodeURIComponent(expression)}`),
    extras,
  );

const wording = { differs: "wording" } as const;
const callersFault = { differs: "callersFault" } as const;
const unsetDurations = { differs: "unsetDurations" } as const;
const streams = { differs: "streams" } as const;
const NO_SUCH_ID = "00000000-1111-2222-3333-444444444444";
const ALL_BYTES = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));

const web = {
  ID: "web:1",
  Name: "web",
  Tags: ["v1", "ü"],
  Address: "10.0.0.1",
  Port: 80,
  Meta: { env: "prod", Value: "x" },
  Weights: { Passing: 5, Warning: 0 },
  EnableTagOverride: true,
  Checks: [
    { TTL: "1h", Notes: "first" },
    { TTL: 3_600_000_000_000, Status: "passing" },
  ],
};

const local = [
  get(["agent/services", "agent/checks", "agent/members?wan=1", "event/list"]),
  get(["agent/members", "agent/members?segment=_all"], { unordered: true }),
  get(["agent/self", "agent/metrics", "agent/host"], { differs: "program" }),
  get(["agent/version"], { differs: "program" }),
  get(["tsagent/status", "tsagent/ready", "agent/metrics?format=prometheus"], { differs: "added" }),
  filters("agent/members", ["ProtocolCur == 2 and Tags.role == node", "DelegateMax == 0"]),
  each("HEAD", ["tsagent/ready"], { differs: "added" }),
  get(["agent/monitor?loglevel=loud"], wording),

  put("agent/service/register", web),
  put("agent/service/register", {
    name: "bare",
    enable_tag_override: false,
    Check: {},
    Checks: null,
    Meta: null,
  }),
  put("agent/service/register", { Name: "web", ID: "web/2", Address: "::1", check: { ttl: "1h" } }),
  put("agent/check/register", { Name: "disk", TTL: "1h", Status: "passing" }),
  put("agent/check/register", { ID: "extra", Name: "Extra", ServiceID: "bare", TTL: "1h", Notes: "n" }),
  put("agent/check/pass/service:web:1:1?note=all%20well"),
  put("agent/check/warn/service:web%2F2"),
  put("agent/check/update/extra", { status: "passing", Output: "ü\n<b>" }),
  put("agent/check/update/extra", { Status: "passing", Ouput: "" }, wording),
  get(["agent/services", "agent/service/web:1", "agent/service/none", "agent/services?pretty"]),
  get(["agent/service/web:1?hash=other&wait=1h", "agent/service/web:1?wait=5"]),
  get(["catalog/node/$me", "catalog/node-services/$me"], { differs: "emptyMeta" }),
  get(["agent/checks", "health/node/$me"], unsetDurations),
  get(
    ["id/web:1", "id/web/2", "name/web", "name/bare"].map((rest) => `agent/health/service/${rest}`),
    { differs: "localChecks", unordered: true },
  ),
  get(
    ["id/none", "name/none", "id/web:1?format=text", "name/web?format=text", "name/none?format=text"].map(
      (rest) => `agent/health/service/${rest}`,
    ),
  ),
  get(["agent/health/service/id/web:1"], { headers: { Accept: "text/plain" } }),
  filters("agent/services", [
    'Service == "web" and Port != 80',
    "v1 in Tags or not (Service != bare)",
    'Tags is empty and "eb" in Service',
    "Tags is not empty",
    'Tags not contains "ü"',
    'Meta.env == prod or Meta["env"] != "prod" and ID contains "/"',
    "env not in Meta",
    "Meta.env matches `^test`",
    "Meta.env not contains x",
    "ID matches `(?i)^WEB.[[:digit:]]$` and ID not matches `2`",
    "Weights.Passing == 5 and EnableTagOverride == true",
    "TaggedAddresses.lan_ipv4.Port == 80",
    'Kind == ""',
  ]),
  filters(
    "agent/checks",
    ["Status != passing", 'ServiceID == "" or v1 in ServiceTags', "Type == ttl", 'Interval == "1s"'],
    unsetDurations,
  ),
  filters(
    "agent/services",
    [
      "Port == many",
      "Port is empty",
      "Service ==",
      "(ID == a",
      "Tags == a",
      "Nothing == 1",
      "Meta.env.deeper == 1",
    ],
    wording,
  ),

  put("agent/check/fail/extra?note=down"),
  put("agent/service/maintenance/web:1?enable=true&reason=upgrade"),
  put("agent/maintenance?enable=1"),
  get(["agent/checks", "agent/health/service/id/web:1?format=text", "health/node/$me"], unsetDurations),
  put("agent/service/maintenance/web:1?enable=false"),
  put("agent/maintenance?enable=false"),
  put("agent/service/register", { ...web, Checks: [{ CheckID: "kept", TTL: "1h" }] }),
  get(["agent/checks"], unsetDurations),
  put("agent/service/register?replace-existing-checks", { ...web, Checks: [{ CheckID: "only", TTL: "1h" }] }),
  put("agent/check/deregister/disk"),
  put("agent/service/deregister/bare"),
  get(["agent/checks", "agent/services", "health/node/$me"]),

  put("agent/service/register", {
    Name: "unix",
    SocketPath: "/run/a.sock",
    Locality: { Region: "north" },
    Tags: [null],
    Meta: { a: null },
  }),
  put("agent/service/register", {
    Name: "two",
    Check: { HTTP: "http://127.0.0.1:1", TCP: "127.0.0.1:1", Interval: "1000h", Timeout: "1s" },
  }),
  get(["agent/service/unix"]),
  get(["catalog/service/unix", "health/service/unix"], { dataSince: "1.16" }),
  filters("agent/checks", ['Type == http and Interval == "1000h0m0s" and Timeout == "1s"']),
  put("agent/check/pass/service:two"),
  each("PUT", ["agent/service/deregister/unix", "agent/service/deregister/two"]),

  each("PUT", ["agent/service/deregister/none", "agent/check/deregister/none", "agent/check/pass/none"]),
  each("PUT", ["agent/maintenance", "agent/maintenance?enable=maybe", "agent/service/maintenance/?enable=1"]),
  put("agent/service/maintenance/none?enable=true"),
  put("agent/check/update/only", { Status: "fine" }),
  put("agent/check/register", { TTL: "1h" }),
  put("agent/check/register", { Name: "c" }, wording),
  put("agent/check/register", { Name: "c", TTL: "1h", ServiceID: "none" }),
  put("agent/check/register", { Name: "c", Args: ["true"], Interval: "1h" }, callersFault),
  ...[
    "",
    "{",
    "[]",
    "null",
    {},
    { Name: "x", Port: "80" },
    { Name: "x", Bogus: 1 },
    { Name: "x", Address: "0.0.0.0" },
    { Name: "x", Check: { TTL: "5" } },
    { Name: "x", Weights: { Passing: 0 } },
    { Name: "x", Meta: { "a b": "c" } },
  ].map((body) => put("agent/service/register", body, wording)),
  get(["agent/services"]),

  each("PUT", ["agent/join/$server", "agent/join/$server?wan=1", "agent/join/$ip"]),
  each("PUT", ["agent/join/$server:1", "agent/force-leave/nobody"], wording),
  put("agent/force-leave/$me"),
  put("agent/reload"),
  put("agent/token/default", { Token: "x" }),
  get(["acl/token/self", "acl/policies"]),
  each("POST", ["acl/login", "acl/logout"], { body: {} }),

  put("event/fire/$me?node=$me&service=web&tag=v1", ALL_BYTES, { save: "event" }),
  get(["event/list?name=$me", "event/list?name=none&index=1&wait=10ms"]),
  put("event/fire/"),
  each("PUT", ["event/fire/e?tag=t", "event/fire/e?node=("], callersFault),
];

const external = {
  Node: "ext",
  Address: "10.1.1.1",
  NodeMeta: { rack: "a:1" },
  Service: { Service: "db", Tags: ["main", "v1"], Port: 5432, Meta: { Value: "ü" } },
  Check: {
    Name: "ping",
    ServiceID: "db",
    Status: "passing",
    Definition: { TCP: "127.0.0.1:1", Interval: "1m30s", Timeout: 5e9, Header: { A: [""] } },
  },
};

const sidecar = {
  Kind: "connect-proxy",
  Service: "db-proxy",
  Port: 21000,
  Proxy: {
    destination_service_name: "db",
    LocalServicePort: 5432,
    Config: { protocol: "http", limits: { idle: 0, on: false } },
    Upstreams: [{ DestinationName: "web", LocalBindPort: 9000 }],
    Expose: { Paths: [{ Path: "/up", ListenerPort: 21500, LocalPathPort: 80 }] },
  },
};

const catalog = [
  put("catalog/register", external),
  put("catalog/register", {
    node: "ext2",
    address: "10.1.1.2",
    service: { service: "db" },
    checks: [{ name: "w", status: "warning" }],
  }),
  put("catalog/register", { Node: "ext2", Address: "10.1.1.2", Service: { Service: "__proto__" } }),
  put("catalog/register", {
    Node: "own-$me",
    Address: "10.1.1.3",
    Service: external.Service,
    Check: external.Check,
  }),
  get(["catalog/node/own-$me", "health/node/own-$me"]),
  put("catalog/deregister", { Node: "own-$me", ServiceID: "db" }),
  get(["catalog/node/own-$me", "catalog/node-services/own-$me"]),
  put("catalog/deregister", { Node: "own-$me" }),
  put("catalog/register", {
    Node: "mesh",
    Address: "10.1.1.4",
    Service: { Service: "native", Port: 1, Connect: { Native: true } },
  }),
  put("catalog/register", { Node: "mesh", Address: "10.1.1.4", Service: sidecar }),
  get(["catalog/node/mesh", "catalog/service/db-proxy", "health/service/db-proxy"]),
  get(["health/service/native", "health/service/native?cached"], streams),
  put("catalog/deregister", { Node: "mesh" }),
  put("catalog/register", { Address: "10.1.1.1" }),
  put("catalog/deregister", {}),
  put("catalog/register", { Node: "x", Bogus: 1 }, wording),
  get(["catalog/datacenters", "catalog/nodes?node-meta=rack:a:1", "catalog/nodes?node-meta=no"]),
  get(
    [
      "catalog/nodes",
      "catalog/services",
      "catalog/services?node-meta=rack:a:1",
      "catalog/services?node-meta=no",
    ],
    {
      unordered: true,
    },
  ),
  get(
    ["ext", "ext2", "none", ""].flatMap((node) =>
      ["catalog/node", "catalog/node-services", "health/node"].map((route) => `${route}/${node}`),
    ),
  ),
  get(
    ["db", "db?tag=v1", "db?tag=v1&tag=none", "db?node-meta=rack:a:1", "db?near=ext2", "none", ""].flatMap(
      (rest) => ["catalog/service", "health/service", "health/checks"].map((route) => `${route}/${rest}`),
    ),
  ),
  get(
    ["any", "warning", "critical?node-meta=no", ""].map((state) => `health/state/${state}`),
    { unordered: true },
  ),
  get(
    [
      "passing",
      "passing=1",
      "passing=false",
      "stale",
      "stale=false",
      "consistent",
      "max_stale=5s",
      "dc=dc1",
      "unknown=1",
      "index=",
      "dc=none",
      "wait=5",
      "index=-1",
      "index=18446744073709551616",
      "stale&consistent",
      "cached&consistent",
    ].map((query) => `health/service/db?${query}`),
  ),
  get(
    ["1&wait=1h", "99999&wait=10ms", "18446744073709551615&wait=10ms"].map(
      (rest) => `health/service/db?index=${rest}`,
    ),
    streams,
  ),
  get(["health/service/db?max_stale=x"], wording),
  get(["health/service/db?passing=maybe"]),
  get(["health/service/db?peer=none"], { statusSince: ["1.13", 400] }),
  get(["catalog/services?ns=team", "kv/a?partition=team"]),
  get(["kv/a"], { headers: { "X-Consul-Namespace": "team" } }),
  get(["catalog/nodes"], { headers: { "X-Consul-Partition": "team" } }),
  filters("health/service/db", ["Service.Port == 5432", "Nothing == 1"]),
  filters("catalog/nodes", ["Node == ext"]),
  get(
    ["catalog/datacenters?cached", "catalog/services?cached", "catalog/service/db?cached"].flatMap((path) => [
      path,
      path,
    ]),
    { unordered: true },
  ),
  get(
    ["passing", "passing", "index=99999&wait=10ms"].map((rest) => `health/service/db?cached&${rest}`),
    streams,
  ),
  get(["kv/none?cached"]),
  get(["catalog/datacenters?cached"], { headers: { "Cache-Control": "max-age=0" } }),
  get(["catalog/services?cached"], { headers: { "Cache-Control": "max-age=soon" } }),
  get(["status/leader", "status/peers", "status/leader?dc=none", "operator/raft/configuration"]),
  get(["coordinate/datacenters"], { invented: ["Coord"] }),
  put("coordinate/update", {
    Node: "ext",
    Coord: { Vec: [0, 0, 0, 0, 0, 0, 0, 0.5], Error: 1, Adjustment: 0, Height: 0.1 },
  }),
  put("coordinate/update", { Node: "ext", Coord: { Vec: [1] } }),
  get(["coordinate/nodes?segment=other"]),
  get(["coordinate/node/none"], { differs: "headers" }),
];

const sessions = [
  get(["session/list", "session/node/$me", `session/info/${NO_SUCH_ID}`, "session/info/"]),
  get(["session/info/short"], { statusSince: ["1.9", 500] }),
  ...[
    { Name: "a", TTL: "30s", LockDelay: 5, Behavior: "delete", Unknown: 1 },
    { lockdelay: "250ms", checks: [] },
    { NodeChecks: [] },
    { Checks: null },
    { NodeChecks: null, Name: null, LockDelay: null },
    "null",
    { Node: "ext", Checks: ["ping"], NodeChecks: ["ping"] },
    { NodeChecks: ["serfHealth"], ServiceChecks: null, Checks: ["serfHealth"] },
    undefined,
  ].flatMap((body) => [put("session/create", body, { save: "session" }), get(["session/info/$session"])]),
  put("session/renew/$session"),
  each("PUT", [`session/renew/${NO_SUCH_ID}`, `session/destroy/${NO_SUCH_ID}`, "session/destroy/"]),
  put("session/create", { TTL: "1s" }),
  put("session/create", { Checks: ["none"] }),
  put("session/create", { LockDelay: "soon" }, wording),
  get(["session/list", "session/node/ext"], { unordered: true }),
];

const kv = [
  get(["kv/none", "kv/none?recurse", "kv/none?keys", "kv/?keys", "kv/", "kv/none?raw"]),
  put("kv/$me/a%2Fb?flags=16210313421097356768", ALL_BYTES),
  put("kv/$me/empty"),
  put("kv/$me/%C3%BC%20%25%3F", "text"),
  get(
    ["a/b", "empty", "?recurse", "?recurse&raw", "?keys", "?keys&separator=/", "?keys&seperator=/"].map(
      (rest) => `kv/$me/${rest}`,
    ),
  ),
  each(
    "PUT",
    [
      "kv/$me/new?cas=0",
      "kv/$me/new?cas=0",
      "kv/$me/lock?acquire=$session",
      `kv/$me/lock?acquire=${NO_SUCH_ID}`,
      "kv/",
    ],
    { body: "v" },
  ),
  get(["kv/$me/lock"]),
  get(["kv/$me/a/b?raw", "kv/$me/empty?raw"], { differs: "headers" }),
  each("PUT", ["kv/$me/lock?release=$session", "kv/$me/lock?release=$session", "session/destroy/$session"]),
  put("kv/$me/long", "a".repeat(16 * 1024)),
  get(["kv/$me/long", "kv/$me/empty"], { headers: { "Accept-Encoding": "gzip" } }),
  each("DELETE", ["kv/$me/long"]),
  put("kv/$me/big", Buffer.alloc(512 * 1024)),
  put("kv/$me/big", Buffer.alloc(512 * 1024 + 1), wording),
  put("kv/$me/x?cas=1&acquire=s", "v", wording),
  each("PUT", ["kv/$me/x?flags=x", "kv/$me/x?cas="], callersFault),
  each("DELETE", ["kv/$me/new?cas=1", "kv/$me/big", "kv/$me/none", "kv/"]),
  each("DELETE", ["kv/$me?recurse&cas=1"], wording),

  put(
    "txn",
    '[{"KV":{"Verb":"set","Key":"$me/t","Value":"AP8=","Flags":18446744073709551615}},{"kv":{"verb":"get","key":"$me/t"}}]',
  ),
  put("txn", [{ KV: { Verb: "get-tree", Key: "$me/" } }]),
  put("txn", [{ KV: { Verb: "get", Key: "$me/none" } }]),
  put("txn", [{ KV: { Verb: "delete", Key: "$me/t" } }, { KV: { Verb: "cas", Key: "$me/empty", Index: 1 } }]),
  put("txn", [
    { Node: { Verb: "set", Node: { Node: "txn-$me", Address: "10.2.2.2", Meta: { a: "b" } } } },
    {
      Service: {
        Verb: "set",
        Node: "txn-$me",
        Service: { ID: "s", Service: "s", Port: 1, Weights: { Passing: 2, Warning: 1 } },
      },
    },
    {
      Check: {
        Verb: "set",
        Check: {
          Node: "txn-$me",
          CheckID: "c",
          Name: "c",
          Status: "passing",
          Definition: { Interval: "10s" },
        },
      },
    },
  ]),
  put("txn", [
    { Node: { Verb: "get", Node: { Node: "ext" } } },
    { Service: { Verb: "get", Node: "ext2", Service: { ID: "db" } } },
    { Check: { Verb: "get", Check: { Node: "ext2", CheckID: "w" } } },
  ]),
  put("txn", []),
  ...[
    {},
    [{ KV: { Verb: "set", Key: "k", Value: "not base64" } }],
    Array(129).fill({ KV: { Verb: "get", Key: "k" } }),
  ].map((body) => put("txn", body, wording)),
  each("DELETE", ["kv/$me?recurse"]),
  get(["kv/$me?recurse"]),
];

const queries = [
  get(["query"]),
  each("POST", ["query"], {
    body: { Name: "$me", Service: { Service: "db", Tags: ["main"] } },
    save: "query",
  }),
  each("POST", ["query"], { body: { Name: "no-service" } }),
  each("POST", ["query"], { body: { Name: 1 }, ...wording }),
  get([
    "query",
    "query/$query",
    "query/$query/execute",
    "query/$me/execute?limit=1&near=_agent",
    "query/$me/explain",
  ]),
  get(["query/$me/execute?cached", "query/$me/execute?cached"]),
  put("query/$query", {
    Name: "$me",
    Service: { Service: "none", Failover: { NearestN: 2 } },
    DNS: { TTL: "5s" },
  }),
  get(["query/$query", "query/$me/execute"]),
  get(
    [`query/${NO_SUCH_ID}`, "query/none/execute", "query/none/explain", "query/$me/execute?limit=x"],
    callersFault,
  ),
  each("DELETE", ["query/$query", "query/$query"]),
];

const far = {
  Datacenter: "dc2",
  Node: "far",
  Address: "10.3.3.3",
  TaggedAddresses: { wan: "192.0.2.3" },
  Service: {
    Service: "far",
    Address: "10.3.3.4",
    Port: 1,
    TaggedAddresses: { wan: { Address: "192.0.2.4", Port: 2 } },
  },
};

const otherDatacenter = [
  put("catalog/register", far),
  get(
    [
      "catalog/nodes",
      "catalog/service/far",
      "catalog/node/far",
      "catalog/node/none",
      "health/service/far",
      "health/node/far",
    ].map((path) => `${path}?dc=dc2`),
  ),
  get(["health/service/far?dc=dc2&cached"], streams),
  get(["status/leader?dc=dc2"]),
  put("kv/far?dc=dc2", "v"),
  get(["kv/far?dc=dc2", "kv/far"]),
  each("POST", ["query"], {
    body: { Name: "far-$me", Service: { Service: "far", Failover: { Datacenters: ["dc2"] } } },
    save: "query",
  }),
  get(["query/$query/execute"]),
];

const protocol = [
  each("OPTIONS", ["kv/a", "agent/self", "query"]),
  each("POST", ["kv/a", "agent/checks"]),
  get(["agent/check/pass/x", "kv", "kv//a?raw", "agent/./self"]),
  get(["kv/a%01", "kv/a%zz"], wording),
  get(["nothing", "namespaces", "partitions"]),
  get(["config/service-defaults", "peerings", "agent/connect/ca/leaf/"], { differs: "unserved" }),
  get(["operator/keyring", "operator/keyring?local-only=true&relay-factor=1"], {
    dataSince: "1.9",
    unordered: true,
  }),
  each("POST", ["operator/keyring"], { body: { Key: "$key" } }),
  each("PUT", ["operator/keyring"], { body: { Key: "$primaryKey" } }),
  each("DELETE", ["operator/keyring"], { body: { Key: "$key" } }),
  get(["operator/keyring?relay-factor=9"], wording),
];

const autopilot = "operator/autopilot/configuration";
const operator = [
  put(autopilot, { MaxTrailingLogs: 100, LastContactThreshold: "1.5s" }),
  put(`${autopilot}?cas=1`, { CleanupDeadServers: false }),
  put(autopilot, { LastContactThreshold: "soon" }, wording),
  get([autopilot]),
  get(["operator/autopilot/health"], { invented: ["Version"] }),
  get(["operator/autopilot/state"], { statusSince: ["1.9", 500] }),
  get(["operator/usage"], { statusSince: ["1.15", 500] }),
  each("DELETE", [
    "operator/raft/peer",
    "operator/raft/peer?id=a&address=b",
    "operator/raft/peer?id=none",
    "operator/raft/peer?address=none",
  ]),
  get(["snapshot", "snapshot?stale", "snapshot?dc=dc2", "snapshot?dc=none"]),
  put("snapshot", "no archive"),
];

export const CASES: Case[] = [
  local,
  catalog,
  sessions,
  kv,
  queries,
  otherDatacenter,
  protocol,
  operator,
].flat(2);
