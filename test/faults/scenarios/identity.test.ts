import { describe, expect, test } from "vitest";
import {
  eventually,
  Network,
  startGoClient,
  startServer,
  startTsagent,
  throughout,
} from "../../support/index.js";
import { isServing, register, serfHealthOf, serviceOf, startServing } from "../../support/scenario.js";

describe.concurrent("identity", () => {
  test.each([
    { way: "direct UDP", twinLoses: "meta l4proto tcp", othersLoseUdp: true },
    { way: "TCP", twinLoses: "meta l4proto udp", othersLoseUdp: true },
    { way: "an indirect probe", twinLoses: "", othersLoseUdp: false },
  ])("A2 does not take a name whose holder answers only by $way", async ({ twinLoses, othersLoseUdp }) => {
    const network = await Network.create();
    const [serverHost, holderHost, twinHost] = await network.addHosts(3);
    const server = await startServer({ host: serverHost });
    const holder = await startGoClient({ host: holderHost, join: [server.address] });
    const before = await serfHealthOf(server, [holder]);
    await holderHost.filter({
      incoming: [
        `ip saddr ${twinHost.ip} ${twinLoses} drop`,
        othersLoseUdp ? `ip saddr ${server.ip} meta l4proto udp drop` : "",
      ],
    });

    const twin = await startTsagent({ host: twinHost, join: [server.address], name: holder.name });

    await twin.process.waitForOutput(holder.address);
    await throughout(12_000, async () =>
      expect(await server.member(holder.name)).toMatchObject({ Addr: holder.ip, Status: 1 }),
    );
    expect(await serfHealthOf(server, [holder])).toEqual(before);
    expect(holder.log).not.toContain("Refuting a dead");
  });

  test("A2 takes over from an address that has gone silent, without waiting for it to fail", async () => {
    const network = await Network.create();
    const [serverHost, oldHost, newHost] = await network.addHosts(3);
    // This server would need minutes to find the old address dead by itself.
    const server = await startServer({ host: serverHost, config: { gossip_lan: { suspicion_mult: 300 } } });
    const crashed = await startServing(server, { host: oldHost });
    await oldHost.filter({ incoming: [`ip saddr ${newHost.ip} counter`, "drop"] });
    await crashed.process.kill();

    await startServing(server, { host: newHost, name: crashed.name });

    expect(await oldHost.countedPackets()).toBeGreaterThan(0);
    expect(server.log).not.toContain("EventMemberFailed");
  });

  test("A3 says that it waits out Consul's 30 s for a failed Go client's name, then joins unaided", async () => {
    const server = await startServer();
    const crashed = await startGoClient({ join: [server.address] });
    await crashed.kill();
    await eventually(async () => expect(await server.memberStatus(crashed.name)).toBe("failed"));

    const agent = await startTsagent({ join: [server.address], name: crashed.name });
    await register(agent, { Name: serviceOf(agent) });

    await agent.process.waitForOutput(/30 s/);
    await isServing(server, agent, 90_000);
  });
});
