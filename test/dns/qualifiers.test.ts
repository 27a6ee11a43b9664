import { expect, test } from "vitest";
import { instance, serveDns } from "./fake-agent.js";

const Ports = [
  { Name: "http", Port: 80, Default: true },
  { Name: "Metrics", Port: 9090, Default: false },
];
const Nodes = [
  instance("n1", "10.0.0.1", { Port: 0, Ports }),
  instance("n2", "10.0.0.2", { Address: "10.0.0.9", Port: 81 }),
];

test.each([
  ["web.service.consul", ["80 n1.node.dc1.consul", "81 0a000009.addr.dc1.consul"]],
  ["web.service.metrics.port.consul", ["9090 n1.node.dc1.consul"]],
  ["_web._tcp.service.metrics.port.dc2.dc.consul", ["9090 n1.node.dc2.consul"]],
  ["web.service.http.port.dc2.consul", ["80 n1.node.dc2.consul"]],
  ["web.service.east.peer.consul", ["80 n1.node.east.peer.consul", "81 0a000009.addr.consul"]],
  ["web.service.metrics.port.east.peer.consul", ["9090 n1.node.east.peer.consul"]],
])("%s", async (name, targets) => {
  const dns = await serveDns(() => ({ Nodes }));
  expect((await dns.ask(name, "SRV")).answers.sort()).toEqual(
    targets.map((target) => `${name} 0 SRV 1 1 ${target}`),
  );
  expect(dns.calls[0].args.PeerName).toBe(name.includes(".peer.") ? "east" : undefined);
});

test.each([
  "web.service.none.port.consul",
  "web.service.east.peer.dc1.dc.consul",
  "web.service.a.dc.b.dc.consul",
  "n1.node.http.port.consul",
  "q.query.east.peer.consul",
])("%s names nothing", async (name) => {
  const dns = await serveDns(() => ({ Nodes }));
  expect(await dns.ask(name, "SRV")).toMatchObject({ rcode: "NXDOMAIN" });
});
