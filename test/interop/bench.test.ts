import { randomBytes, randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, test } from "vitest";
import { Authority } from "../rpc/tls/authority.js";
import {
  type Consul,
  eventually,
  newIp,
  proxiedRpc,
  startGoClient,
  startServer,
  tempDir,
} from "../support/index.js";
import { startBench } from "./bench-command.js";

async function expectCleanedUp(server: Consul, runName: string, members: number) {
  expect(JSON.stringify(await server.http.get("/v1/catalog/services"))).not.toContain(runName);
  // The observer goes last, so nothing of ours has waited for the leader to drop it.
  await eventually(async () => {
    expect(JSON.stringify(await server.http.get("/v1/catalog/nodes"))).not.toContain(runName);
    const ours = (await server.http.get("/v1/agent/members")).filter(({ Name }) => Name.startsWith(runName));
    expect(await Promise.all(ours.map(({ Name }) => server.memberStatus(Name)))).toEqual(
      Array(members).fill("left"),
    );
  });
}

describe.concurrent("tsagent bench", () => {
  let server: Consul;
  beforeAll(async () => void (server = await startServer()));

  test("holds a load, reports every figure, draws it and cleans up", async () => {
    const chart = join(tempDir(), "run.html");
    const flags = `--nodes 4 --services 2 --flips 2 --churn 30 --heartbeat 100ms --duration 5s --chart ${chart}`;
    const { code, stdout, stderr, report } = await startBench(server, flags).ended();

    expect(report.problems, stdout).toEqual([]);
    expect(code).toBe(0);
    expect(report).toMatchObject({
      heldMs: 5_000,
      falseFailures: 0,
      ghosts: 0,
      lostUpdates: 0,
      leftBehind: [],
    });
    expect(report).toMatchObject({ flips: { asked: 10 }, replacements: { asked: 2, made: 2 } });
    expect(report.latencyMs).toMatchObject({ joinToPassing: { samples: 6 }, leaveToGone: { samples: 6 } });
    const { crashToFailed, ...measured } = report.latencyMs;
    expect(crashToFailed.samples).toBe(0);
    for (const { p50, p99, max } of Object.values(measured))
      expect(p50 > 0 && p50 <= p99 && p99 <= max).toBe(true);
    for (const rate of Object.values(report.rates)) expect(rate).toBeGreaterThan(0);
    // Six registrations, and a removal for each of their twelve services.
    expect(report.catalogWrites).toBeGreaterThanOrEqual(18);
    expect(stdout).toMatch(/^Flip to watcher( +[\d.]+){4}$/m);
    expect(stdout).toContain("Held for 5s, with no false failures, ghosts or lost updates.");
    expect(stderr).toMatch(/holding +4\/4 nodes/);
    expect(readFileSync(chart, "utf8")).toMatch(/<svg .*<polyline points="\d.*<td>Flip to watcher/s);
    await expectCleanedUp(server, report.run, 7);
  });

  test("each node is a member with its own port, and Ctrl-C, even twice, takes them all out", async () => {
    const bind = [newIp(), newIp()];
    const bench = startBench(server, "--nodes 3 --flips 0 --first-port 9400", bind);
    await bench.process.waitForOutput("holding");
    const names = [1, 2, 3].map((serial) => `${bench.runName()}-${serial}`);
    expect(await server.passing(`${bench.runName()}-service-1`)).toEqual(names);
    expect(await Promise.all(names.map((name) => server.member(name)))).toMatchObject([
      { Addr: bind[0], Port: 9401, Status: 1 },
      { Addr: bind[1], Port: 9402, Status: 1 },
      { Addr: bind[0], Port: 9403, Status: 1 },
    ]);

    bench.process.signal("SIGINT");
    const { code, report } = await bench.interrupt();
    expect([code, report.interrupted, report.problems]).toEqual([130, true, []]);
    await expectCleanedUp(server, report.run, 4);
  });

  test("counts a node that is back in the catalog after leaving as a ghost, and removes it", async () => {
    const bench = startBench(server, "--nodes 1 --churn 60");
    await bench.process.waitForOutput("holding");
    const Node = `${bench.runName()}-1`;
    await eventually(async () => (await server.memberStatus(`${bench.runName()}-3`)) !== "none");
    // Again and again, because the leader's own pass may remove it first.
    await bench.process.whileRunning(async () => {
      await server.http.put("/v1/catalog/register", { Node, Address: newIp(), Service: { Service: Node } });
      return bench.process.stderr.includes("1 ghost");
    });
    const { report } = await bench.interrupt();
    expect(report).toMatchObject({
      ghosts: 1,
      leftBehind: [],
      problems: expect.arrayContaining(["1 ghost"]),
    });
    expect(await server.node(Node)).toBeNull();
  });

  test("counts a flip that never reaches the servers as a lost update", async () => {
    const { proxy, options } = await proxiedRpc();
    const bind = [newIp(), newIp()];
    const bench = startBench(await startServer(options), "--nodes 2 --watchers 1 --deadline 15s", bind);
    await bench.process.waitForOutput("holding");
    proxy.victims.add(bind[1]);
    proxy.swallowing = true;
    await bench.process.waitForOutput("lost update");
    const { report } = await bench.interrupt();
    expect(report.lostUpdates).toBeGreaterThan(0);
    expect(report.problems.join()).toContain("lost update");
    expect(report.errors).toBeGreaterThan(0);
  });

  test("counts a false failure when it is paused until the pool gives up on its node", async () => {
    const own = await startServer();
    const bench = startBench(own, "--nodes 1 --flips 0");
    await bench.process.waitForOutput("holding");
    const node = `${bench.runName()}-1`;
    bench.process.signal("SIGSTOP");
    await eventually(async () => (await own.checks(node)).serfHealth === "critical");
    bench.process.signal("SIGCONT");
    await bench.process.waitForOutput("1 false failure");
    await eventually(async () => (await own.checks(node)).serfHealth === "passing");
    const { report } = await bench.interrupt();
    expect(report.incidents[0]).toMatchObject({ node, what: "marked as failed while serving" });
    expect(report.latencyMs.eventLoopLag.max).toBeGreaterThan(1_000);
  });

  test("stops by itself, and says why, when it keeps running late", async () => {
    const own = await startServer();
    const bench = startBench(own, "--nodes 2 --max-lag 1s");
    await bench.process.waitForOutput("holding");
    await bench.process.whileRunning(async () => {
      if (bench.process.stderr.includes("leaving")) return true;
      bench.process.signal("SIGSTOP");
      await sleep(1_200);
      bench.process.signal("SIGCONT");
      await sleep(300);
      return false;
    });
    const { code, stdout, stderr, report } = await bench.ended();
    expect(code).toBe(2);
    expect(stderr).toContain("SATURATED");
    expect(stdout).toContain("Not held: stopped early: the generator is saturated.");
    expect(report.flips.made).toBeLessThan(report.flips.asked);
    await expectCleanedUp(own, report.run, 3);
  });

  test("stops by itself when a member that is not its own fails and comes back", async () => {
    const own = await startServer();
    const client = await startGoClient({ join: [own.address] });
    const bench = startBench(own, "--nodes 2");
    await bench.process.waitForOutput("holding");
    client.process.signal("SIGSTOP");
    await bench.process.waitForOutput("1 other failure", 90_000);
    client.process.signal("SIGCONT");
    const { code, report } = await bench.ended();
    expect(report.stoppedBecause).toContain(`"${client.name}", which is not ours, failed and came back`);
    expect([code, report.otherFailures, report.falseFailures]).toEqual([2, 1, 0]);
  });

  test("spreads over addresses to stay under the servers' connection limit, and names it when it is met", async () => {
    const own = await startServer({ config: { limits: { rpc_max_conns_per_client: 3 } } });
    const spread = startBench(own, "--nodes 4 --nodes-per-address 2 --duration 1s --flips 0 --watchers 0", [
      newIp(),
      newIp(),
    ]);
    expect((await spread.ended()).report.problems).toEqual([]);
    const { code, report } = await startBench(own, "--nodes 4 --deadline 15s").ended();
    expect(code).toBe(2);
    expect(report.stoppedBecause).toContain("rpc_max_conns_per_client");
    await expectCleanedUp(own, report.run, 5);
  });

  test("works with a gossip key, mutual TLS and the documented policy, and tries a weak token on one node only", async () => {
    const [authority, encrypt] = [new Authority(), randomBytes(32).toString("base64")];
    const acl = { enabled: true, default_policy: "deny", tokens: { master: randomUUID() } };
    const own = await startServer({ config: { ...authority.serverConfig(), encrypt, acl } });
    const tokenWith = async (Name: string, Rules: string) => {
      await own.http.put("/v1/acl/policy", { Name, Rules });
      return (await own.http.put("/v1/acl/token", { Policies: [{ Name }] })).SecretID;
    };
    const rule = (kind: string) => `${kind}_prefix "tsagent-bench-" { policy = "write" }\n`;
    const [weak, good] = [
      await tokenWith("weak", rule("node")),
      await tokenWith("good", rule("node") + rule("service")),
    ];
    const { certFile, keyFile } = authority.issue("client.dc1.consul");
    const config = join(tempDir(), "client.json");
    const tls = { ca_file: authority.caFile, cert_file: certFile, key_file: keyFile, verify_outgoing: true };
    writeFileSync(config, JSON.stringify(tls));
    const flags = `--nodes 3 --flips 1 --duration 2s --config-file ${config} --encrypt ${encrypt} --token`;

    const { output, report } = await startBench(own, `${flags} ${good}`).ended();
    expect(report).toMatchObject({ problems: [], latencyMs: { flipToWatcher: { samples: 2 } } });
    for (const secret of [good, encrypt]) expect(output + JSON.stringify(report)).not.toContain(secret);

    const refused = startBench(own, `${flags} ${weak}`);
    expect(await refused.process.exited).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("its token needs service"),
    });
    await expectCleanedUp(own, refused.runName(), 2);
  });

  test("says why it cannot join", async () => {
    const { code, stdout, stderr } = await startBench({ address: newIp() }, "--nodes 1").process.exited;
    expect([code, stdout]).toEqual([1, ""]);
    expect(stderr).toContain("connection refused");
  });
});
