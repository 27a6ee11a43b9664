import { beforeAll, describe, expect, test } from "vitest";
import { lines, runDoctor } from "../interop/doctor-report.js";
import { type Consul, eventually, Network, startServer, startTsagent } from "../support/index.js";

let network: Network;
let server: Consul;
beforeAll(async () => {
  network = await Network.create();
  server = await startServer({ host: await network.addHost() });
  network.setNames({ "consul.internal": [server.ip] });
});

async function behind(rules: { incoming?: string[]; outgoing?: string[] }, ...args: string[]) {
  const host = await network.addHost();
  await host.filter(rules);
  return runDoctor(["consul.internal", "--node", "patient", ...args], { host });
}

describe.concurrent("doctor, on a real network", () => {
  test("passes with nothing but a name to join", async () => {
    expect(await behind({})).toEqual({ faults: [], warnings: [], skipped: [] });
  });

  test("finds a name that does not resolve", async () => {
    const { faults } = await runDoctor(["consul.misspelt"], { host: await network.addHost() });
    expect(faults).toEqual(lines(/^resolve: cannot resolve "consul.misspelt"/));
  });

  test.each([
    ["TCP to the gossip port", { outgoing: ["tcp dport 8301 drop"] }, /^tcp: .*no answer/],
    ["UDP on its way out", { outgoing: ["udp dport 8301 drop"] }, /^udp-out: our datagrams do not reach/],
    ["UDP on its way in", { incoming: ["udp dport 8301 drop"] }, /^udp-in: no datagram from/],
    ["the RPC port", { outgoing: ["tcp dport 8300 drop"] }, /^rpc: .*-> allow TCP .*:8300/],
  ])("finds a firewall that drops %s", async (_what, rules, fault) => {
    expect((await behind(rules)).faults).toEqual(lines(fault));
  });

  test("finds loopback advertised to another machine, and a bind address that is not ours", async () => {
    expect((await behind({}, "--advertise", "127.0.0.1")).faults).toEqual(
      lines(/^advertise: .*at 127.0.0.1:8301/),
    );
    expect((await behind({}, "--bind", server.ip)).faults).toEqual(lines(/^port: .*no such address/));
  });

  test("finds a server that advertises an address out of our reach", async () => {
    const hidden = await startServer({
      host: await network.addHost(),
      config: { advertise_addr: "10.200.0.250" },
      ready: false,
    });
    const { faults } = await runDoctor([hidden.address], { host: await network.addHost() });
    expect(faults).toEqual(lines(/^tcp: .*10.200.0.250:8301.* advertise an address/, /^rpc: /));
  });

  test("only warns when one server of several is cut off, and names it", async () => {
    const own = await Network.create("ipv6");
    const [one, two, host] = await own.addHosts(3);
    const first = await startServer({ host: one });
    const second = await startServer({ host: two, join: [first.address] });
    expect(await runDoctor([first.address], { host })).toEqual({ faults: [], warnings: [], skipped: [] });
    await host.filter({
      outgoing: ["udp dport 8301", "tcp dport 8300"].map((port) => `ip6 daddr ${second.ip} ${port} drop`),
    });
    const warnings = lines(`^udp-out: .*${second.name}`, `^rpc: RPC to ${second.name}`);
    expect(await runDoctor([first.address], { host })).toEqual({ faults: [], warnings, skipped: [] });
  });

  test("warns that the name of a failed member is reserved", async () => {
    const agent = await startTsagent({ host: await network.addHost(), join: [server.address] });
    await eventually(() => agent.http.get("/v1/tsagent/ready"));
    await agent.process.kill();
    await eventually(async () => expect(await server.memberStatus(agent.name)).toBe("failed"));
    expect(await behind({}, "--node", agent.name)).toMatchObject({
      faults: [],
      warnings: lines(/^name: .*reserved for 30 s/),
    });
  });
});
