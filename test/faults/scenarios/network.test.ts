import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import {
  type Consul,
  eventually,
  type Host,
  Network,
  spawnCli,
  startCluster,
  startGoClient,
  startServer,
  startTsagent,
  throughout,
} from "../../support/index.js";
import {
  accusationsBy,
  catalogShows,
  hasLeft,
  isServing,
  linesOf,
  register,
  registerWithTtl,
  serfHealthOf,
  serviceOf,
  setStatus,
  startServing,
  stopsCleanly,
} from "../../support/scenario.js";

const PROBE_INTERVAL_MS = 1000;
const PUSH_PULL_INTERVAL_MS = 30_000;

/** Servers and Go clients on hosts of their own, and one more host for tsagent. */
async function startPool({ servers = 1, clients = 2, config = {} } = {}) {
  const network = await Network.create();
  const [host, ...hosts] = await network.addHosts(1 + servers + clients);
  const cluster = await startCluster(servers, (index) => ({ host: hosts[index], config }));
  const [server] = cluster;
  const goClients = await Promise.all(
    hosts.slice(servers).map((host) => startGoClient({ host, join: [server.address], config })),
  );
  return { network, host, hosts, server, others: [...cluster, ...goClients] };
}

const from = (hosts: (Host | Consul)[]) => `ip saddr { ${hosts.map(({ ip }) => ip).join(", ")} }`;

function allSeeAllAlive(members, timeoutMs?: number) {
  return eventually(
    async () => {
      for (const { http } of members)
        expect((await http.get("/v1/agent/members")).map(({ Status }) => Status)).toEqual(
          members.map(() => 1),
        );
    },
    { timeoutMs },
  );
}

describe.concurrent("network", () => {
  test("C4 harms nobody while it can reach only one server for two minutes, nor afterwards", async () => {
    const { host, server, others } = await startPool({ servers: 3, clients: 6 });
    const agent = await startServing(server, { host });
    await allSeeAllAlive([agent, ...others]);
    const before = await serfHealthOf(server, others);
    const nobodyChanged = async () => expect(await serfHealthOf(server, others)).toEqual(before);

    await host.filter({
      incoming: [`ip saddr != ${server.ip} drop`],
      outgoing: [`ip daddr != ${server.ip} drop`],
    });
    await throughout(120_000, nobodyChanged, { intervalMs: 2000 });
    await host.heal();
    await throughout(PUSH_PULL_INTERVAL_MS + 5000, nobodyChanged, { intervalMs: 2000 });

    await allSeeAllAlive([agent, ...others], 120_000);
    await isServing(server, agent);
    await nobodyChanged();
    expect(accusationsBy(agent, others)).toEqual([]);
  });

  test.each([
    { alone: true, who: "alone" },
    { alone: false, who: "with a Go client" },
  ])("C6 converges after a full partition that leaves it $who", async ({ alone }) => {
    const { host, hosts, server, others } = await startPool();
    const agent = await startServing(server, { host });
    await registerWithTtl(agent, "web");
    await catalogShows(server, agent, "web", "critical");
    const near = alone ? [host] : [host, hosts[2]];
    const far = hosts.filter((other) => !near.includes(other));
    const before = await serfHealthOf(server, others.slice(0, 2));

    for (const each of near) await each.filter({ incoming: [`${from(far)} drop`] });
    for (const each of far) await each.filter({ incoming: [`${from(near)} drop`] });
    await setStatus(agent, "web", "passing");
    await eventually(async () => expect(await server.memberStatus(agent.name)).toBe("failed"), {
      timeoutMs: 90_000,
    });
    // Long enough for the far side to stop gossiping to the dead.
    await sleep(35_000);
    for (const each of [...near, ...far]) await each.heal();

    await allSeeAllAlive([agent, ...others], 180_000);
    await isServing(server, agent);
    await catalogShows(server, agent, "web", "passing", 90_000);
    // A Go client that was cut off may well accuse the others when it returns.
    if (alone) expect(await serfHealthOf(server, others.slice(0, 2))).toEqual(before);
  });

  test("C6 causes and suffers no false death under 10% loss", async () => {
    const { host, hosts, server, others } = await startPool({ clients: 3 });
    const agent = await startServing(server, { host });
    const members = [agent, ...others];
    await allSeeAllAlive(members);
    const before = await serfHealthOf(server, members);

    for (const each of [host, ...hosts])
      await each.filter({ incoming: ["numgen random mod 10 0 counter drop"] });
    await throughout(60_000, () => allSeeAllAlive([agent, ...others], 0), { intervalMs: 1000 });

    expect(await host.countedPackets()).toBeGreaterThan(0);
    expect(await serfHealthOf(server, members)).toEqual(before);
    expect(others.flatMap(({ log }) => linesOf(log, /EventMemberFailed/))).toEqual([]);
  });

  test.each([
    { lost: "incoming UDP", rules: { incoming: ["meta l4proto udp drop"] }, report: /no UDP reaches us/ },
    { lost: "outgoing UDP", rules: { outgoing: ["meta l4proto udp drop"] }, report: /ours does not get out/ },
  ])("C1 stays alive, accuses nobody and says so once when $lost is dropped", async ({ rules, report }) => {
    const { host, server, others } = await startPool();
    await host.filter(rules);
    const agent = await startServing(server, { host });
    const before = await serfHealthOf(server, [agent, ...others]);

    await agent.process.waitForOutput(report);
    await throughout(PUSH_PULL_INTERVAL_MS + 5000, () => isServing(server, agent, 0), { intervalMs: 1000 });

    expect(linesOf(agent.process.output, /UDP/)).toEqual([expect.stringMatching(report)]);
    expect(accusationsBy(agent, others)).toEqual([]);
    expect(await serfHealthOf(server, [agent, ...others])).toEqual(before);
  });

  test("C2 answers and sends indirect probes through a mapped port", async () => {
    // memberlist's kRandomNodes draws 3n times for relays. It misses a lone one in 2.6% of probes, and three in 1e-6.
    const { host, server, others } = await startPool({ clients: 3, config: { log_level: "debug" } });
    await allSeeAllAlive(others);
    const [, client] = others;
    const mapping = [
      "th dport 8301 drop",
      "udp dport 18301 udp dport set 8301",
      "tcp dport 18301 tcp dport set 8301",
    ];
    const outgoing = ["tcp sport 8301 tcp sport set 18301"];
    // With the direct way cut, the client and the agent can probe each other only through the others.
    await host.filter({ incoming: [`${from([client])} drop`, ...mapping], outgoing });
    const agent = await startServing(server, { host, args: ["--advertise", `${host.ip}:18301`] });

    const directFailures = () => linesOf(client.log, new RegExp(`Failed (UDP )?ping: ${agent.name} `));
    await eventually(() => directFailures().length >= 6, { timeoutMs: 90_000 });

    expect((await client.member(agent.name)).Port).toBe(18301);
    await allSeeAllAlive([agent, ...others], 0);
    expect(others.flatMap(({ log }) => linesOf(log, /Suspect .* has failed/))).toEqual([]);
    expect(accusationsBy(agent, others)).toEqual([]);
    await isServing(server, agent);
  });

  test.each([
    { has: "several private addresses", kind: "private", decoys: ["10.1.0.1/24", "192.168.7.1/24"] },
    { has: "no private address", kind: "public", decoys: ["192.0.2.1/24"] },
  ] as const)(
    "C3 advertises the address that routes to the join target, given $has",
    async ({ kind, decoys }) => {
      const network = await Network.create(kind);
      const [serverHost, host] = await network.addHosts(2);
      const server = await startServer({ host: serverHost });
      // Set again after the decoys, so that the right address is not the first one listed.
      await host.configure(
        "address flush dev eth0",
        ...[...decoys, `${host.ip}/24`].map((address) => `address add dev eth0 ${address}`),
      );

      const agent = spawnCli(["join", server.ip, "--node", "roamer", "--service", "web:80"], { host });

      await agent.whileRunning(async () => expect(await server.passing("web")).toEqual(["roamer"]));
      expect((await server.member("roamer")).Addr).toBe(host.ip);
      expect(linesOf(agent.output, /route/)).toEqual([expect.stringContaining(host.ip)]);
    },
  );

  test("C5 accuses nobody after a 20 s pause, and clears its own name", async () => {
    const { host, server, others } = await startPool({ clients: 3 });
    const agent = await startServing(server, { host });
    await allSeeAllAlive([agent, ...others]);
    const before = await serfHealthOf(server, others);

    // An ack takes a millisecond. Holding it up makes sure that the pause falls inside a probe.
    await host.filter({ incoming: ["drop"] });
    await sleep(PROBE_INTERVAL_MS);
    agent.process.signal("SIGSTOP");
    await host.heal();
    await sleep(20_000);
    await eventually(async () => expect(await server.memberStatus(agent.name)).toBe("failed"));
    agent.process.signal("SIGCONT");

    await isServing(server, agent);
    await allSeeAllAlive([agent, ...others]);
    await throughout(10_000, () => expect(accusationsBy(agent, others)).toEqual([]));
    expect(await serfHealthOf(server, others)).toEqual(before);
  });

  test("C7 joins through a name with 25 addresses, 22 of them silent", async () => {
    const { network, host, server, others } = await startPool();
    const silentHost = await network.addHost();
    const silent = Array.from({ length: 22 }, (_, index) => silentHost.ip.replace(/\d+$/, `${100 + index}`));
    await silentHost.configure(...silent.map((ip) => `address add dev eth0 ${ip}/24`));
    await silentHost.filter({ incoming: ["counter drop"] });
    network.setNames({ "consul.test": [...silent, ...others.map(({ ip }) => ip)] });

    const agent = await startTsagent({ host, join: ["consul.test"] });
    await register(agent, { Name: serviceOf(agent) });

    // Taken in turn, a single silent address would use up more than this.
    await isServing(server, agent, 9000);
    expect(await silentHost.countedPackets()).toBeGreaterThan(0);
  });

  test("C8 works with IPv6 only", async () => {
    const network = await Network.create("ipv6");
    const [serverHost, clientHost, host] = await network.addHosts(3);
    const server = await startServer({ host: serverHost });
    network.setNames({ "consul.test": [server.ip] });

    const agent = spawnCli(["join", "consul.test", "--node", "six", "--service", "web:80"], { host });

    await agent.whileRunning(async () => expect(await server.passing("web")).toEqual(["six"]));
    expect((await server.node("six")).Node.Address).toBe(host.ip);
    await startGoClient({ host: clientHost, join: [`[${host.ip}]:8301`] });
    await throughout(5000, () =>
      expect(server.log).not.toMatch(/Suspect|but other probes failed|over TCP but UDP/),
    );
    await stopsCleanly(agent);
    await hasLeft(server, "six");
  });
});
