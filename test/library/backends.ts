// The library's tests run against real Consul and against the test cluster, so that the two cannot drift apart.
import { beforeAll } from "vitest";
import { MemoryCluster } from "../../src/testing/cluster.js";
import { SERVER_ADDRESS, SERVER_NAME } from "../../src/testing/server.js";
import { Consul, defer, nameAt, newIp, startServer } from "../support/index.js";
import { embed, MODES } from "./embed.js";

export const BACKENDS = [
  ...MODES.map((mode) => ({ ...mode, inMemory: false })),
  { mode: "in the test cluster", inline: true, inMemory: true },
];

/** Call it in a `describe`. `server` is what a test looks at, or acts on, from outside the library. */
export function useBackend({ inline, inMemory }, setServer = (_server: Consul): unknown => undefined) {
  let server: Consul;
  let cluster: MemoryCluster;
  beforeAll(async () => {
    if (inMemory) cluster = memoryCluster();
    setServer((server = inMemory ? asConsul(cluster) : await startServer()));
  });
  return (options = {}) =>
    inMemory ? joinInMemory(cluster, options) : embed({ join: [server.address], inline, ...options });
}

function memoryCluster() {
  const cluster = new MemoryCluster({});
  defer(cluster.close);
  return cluster;
}

async function joinInMemory(cluster: MemoryCluster, options = {}) {
  const bind = newIp();
  const agent = await cluster.startAgent({ node: nameAt("app", bind), bind, ...options });
  defer(() => agent.leave());
  return agent;
}

/** The test cluster's server, behind the few routes of Consul's HTTP API that those tests use. */
function asConsul({ server: { catalog, keys, sessions, gossip } }: MemoryCluster): Consul {
  const STATUSES = ["none", "alive", "leaving", "left", "failed"];
  const routes = {
    "GET agent/members": () =>
      gossip.pool.members
        .all()
        .map(({ node, status }) => ({ Name: node.name, Addr: node.host, Status: STATUSES.indexOf(status) })),
    "GET catalog/node/": (name) => {
      const record = catalog.find(name);
      return record ? { Node: record.node, Services: Object.fromEntries(record.services) } : null;
    },
    "GET health/node/": (name) => [...(catalog.find(name)?.checks.values() ?? [])],
    "GET health/service/": (query) =>
      catalog
        .instancesOf({ ServiceName: query.replace("?passing", "") })
        .filter(({ Checks }) => Checks.every(({ Status }) => Status === "passing")),
    "GET kv/": (key) => [{ Value: keys.get(key).Value.toString("base64") }],
    "DELETE kv/": (Key) => keys.apply({ Op: "delete", DirEnt: { Key } }),
    "GET session/info/": (id) => sessions.list().filter(({ ID }) => ID === id),
    "GET session/node/": (name) => sessions.list().filter(({ Node }) => Node === name),
    "PUT session/destroy/": (id) => sessions.revoke(id),
  };
  const request = async (method: string, path: string) => {
    const asked = `${method} ${decodeURIComponent(path.slice("/v1/".length))}`;
    const route = Object.keys(routes).find((route) => asked.startsWith(route));
    if (!route) throw new Error(`no such route in the test cluster's stand-in: ${asked}`);
    return routes[route](asked.slice(route.length));
  };
  const http = { request, get: (path) => request("GET", path), put: (path) => request("PUT", path) };
  return Object.assign(Object.create(Consul.prototype), { name: SERVER_NAME, ip: SERVER_ADDRESS.host, http });
}
