import type { Consul } from "../support/index.js";

const check = (Node: string, ServiceID: string, Status: string) => ({
  Node,
  CheckID: `check-${ServiceID}`,
  Name: "check",
  ServiceID,
  Status,
});

const NODES = {
  n1: { Address: "10.0.0.1", NodeMeta: { rack: "r`1", "rfc1035-plain": "as it is" } },
  n2: { Address: "10.0.0.2" },
  n3: { Address: "10.0.0.3" },
  "Dotted.Name": { Address: "10.0.0.4" },
  six: { Address: "2001:db8::6" },
  dual: { Address: "10.0.0.7", TaggedAddresses: { lan_ipv4: "10.0.0.7", lan_ipv6: "2001:db8::7" } },
  hosted: { Address: "host.example.test" },
};

/** Node, service, and the status of its check. */
const INSTANCES = [
  ["n1", { Service: "web", Tags: ["v1", "a.b", "udp"], Weights: { Passing: 10, Warning: 2 } }, "passing"],
  [
    "n2",
    { Service: "web", Tags: ["v2"], Address: "10.1.0.2", Weights: { Passing: 10, Warning: 2 } },
    "warning",
  ],
  ["n3", { Service: "web", Tags: ["v3"] }, "critical"],
  ["n1", { Service: "twice", ID: "twice-1", Port: 1 }],
  ["n1", { Service: "twice", ID: "twice-2", Port: 2 }],
  ["n1", { Service: "twice", ID: "twice-3", Port: 2 }],
  ["n1", { Service: "down" }, "critical"],
  ["Dotted.Name", { Service: "MixedCase" }],
  ["six", { Service: "six" }],
  ["n2", { Service: "six", Address: "2001:db8::2" }],
  ["dual", { Service: "dual" }],
  ["hosted", { Service: "on-host" }],
  ["n2", { Service: "outside", Address: "db.example.test" }],
  ["n2", { Service: "inside", Address: "n3.node.consul" }],
  ["n2", { Service: "mixed", Address: "db.example.test" }],
  ["n3", { Service: "mixed" }],
  ["n2", { Service: "self", Address: "self.service.consul" }],
] as const;

export async function fillCatalog(server: Consul, remote: Consul) {
  for (const [Node, fields] of Object.entries(NODES))
    await server.http.put("/v1/catalog/register", { Node, ...fields });
  for (const [Node, service, status] of INSTANCES) {
    const Check = status && check(Node, service.Service, status);
    await server.http.put("/v1/catalog/register", {
      Node,
      ...NODES[Node],
      Service: { Port: 80, ...service },
      Check,
    });
  }
  const far = { Node: "far", Address: "10.2.0.1", TaggedAddresses: { wan: "198.51.100.1" } };
  const wan = { Address: "198.51.100.2", Port: 8443 };
  for (const Service of [
    { Service: "web", Port: 80 },
    { Service: "abroad", Address: "10.2.0.2", Port: 443, TaggedAddresses: { wan } },
  ])
    await remote.http.put("/v1/catalog/register", { ...far, Service });

  for (const body of [
    { Name: "best.web", Service: { Service: "web", OnlyPassing: true }, DNS: { TTL: "45s" } },
    { Name: "any-web", Service: { Service: "web" } },
    { Name: "nothing", Service: { Service: "down" } },
    { Name: "failover", Service: { Service: "abroad", Failover: { Datacenters: ["dc2"] } } },
  ])
    expectOk(await server.http.request("POST", "/v1/query", { body }));
}

/** Adds `count` instances of a service, each with an address of its own. */
export async function addInstances(server: Consul, Service: string, count: number) {
  const operations = Array.from({ length: count }, (_, n) => ({
    Service: {
      Verb: "set",
      Node: "n3",
      Service: { ID: `${Service}-${n}`, Service, Address: `10.9.${n >> 8}.${n & 255}`, Port: 80 },
    },
  }));
  while (operations.length > 0) await server.http.put("/v1/txn", operations.splice(0, 64));
}

function expectOk({ status, text }) {
  if (status !== 200) throw new Error(text);
}
