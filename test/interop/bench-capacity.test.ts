import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { eventually, newIp, proxiedRpc, startServer, tempDir } from "../support/index.js";
import { startBench } from "./bench-command.js";

const nodesOf = async (server) => (await server.http.get("/v1/catalog/nodes")).map(({ Node }) => Node);
const isCleanedUp = (server) =>
  eventually(async () => {
    expect(await nodesOf(server)).toEqual([server.name]);
    expect(await server.http.get("/v1/kv/?keys")).toEqual([]);
  });

describe.concurrent("tsagent bench", () => {
  test("raises the nodes up to its ceiling, and charts latency against load beside the server's figures", async () => {
    const server = await startServer({ config: { telemetry: { prometheus_retention_time: "1m" } } });
    const chart = join(tempDir(), "run.svg");
    const search = "--find-limit nodes --nodes 2 --step 2 --up-to 6 --max-flip 30s --max-join 30s";
    const flags = `${search} --flips 2 --duration 3s --server-http ${server.http.url} --chart ${chart}`;
    const { code, stdout, report } = await startBench(server, flags).ended();
    expect(code, stdout).toBe(0);
    expect(report.steps.map(({ load, flips }) => [load.nodes, flips.asked])).toEqual([
      [2, 6],
      [4, 12],
      [6, 18],
    ]);
    expect(report.limit).toMatchObject({ lastHeld: { nodes: 6 }, gave: null });
    expect(stdout).toContain("Nothing gave, so the limit is higher.");
    expect(report.serverFigures.serverMemoryMb).toBeGreaterThan(10);
    expect(report.serverFigures.serverCpuPercent).toBeGreaterThan(0);
    expect(readFileSync(chart, "utf8")).toMatch(
      /against nodes.*Leader changes.*Busiest server.*gossip queue/,
    );
    await isCleanedUp(server);
  });

  test("stops at the first step that misses its objective, and says that the servers gave", async () => {
    const { proxy, options } = await proxiedRpc();
    const server = await startServer(options);
    const bench = startBench(
      server,
      "--find-limit flips --nodes 8 --flips 1 --step 2 --max-flip 2s --max-join 30s --duration 4s",
    );
    await bench.process.waitForOutput(/holding[^]*settling[^]*holding/);
    proxy.delayMs = 2_500;
    await bench.process.waitForOutput("leaving");
    proxy.delayMs = 0;
    const { code, stdout, report } = await bench.ended();
    expect(code, stdout).toBe(0);
    expect(report.limit).toMatchObject({ lastHeld: report.steps.at(-2).load, gave: "servers" });
    expect(stdout).toMatch(/The last step that held: 8 nodes.*\nThen the servers gave: 1 flip in 100 took/);
  });

  test("refuses to start if it cannot read a server's figures", async () => {
    const { code, stderr } = await startBench({ address: newIp() }, `--server-http http://${newIp()}:8500`)
      .process.exited;
    expect([code, stderr]).toEqual([1, expect.stringContaining("cannot read the figures of http://127.")]);
  });

  test("deals many services over the nodes, with crashes and a rolling deploy, and finds no fault", async () => {
    const server = await startServer();
    const fleet = "--nodes 6 --services 2 --distinct-services 6 --watchers 12";
    const bench = startBench(server, `${fleet} --churn 30 --crashes 50% --deploy-every 4s --duration 7s`);
    const { stdout, report } = await bench.ended();
    expect(report.problems, stdout).toEqual([]);
    expect(report).toMatchObject({
      deployed: 2,
      falseFailures: 0,
      latencyMs: { crashToFailed: { samples: 1 } },
    });
    await isCleanedUp(server);
  });

  test("generators that share a run start together and write the same report", async () => {
    const server = await startServer();
    const flags =
      "--run shared --generators 2 --nodes 5 --find-limit flips --flips 2 --step 2 --up-to 4 --max-flip 30s --max-join 30s --duration 2s";
    const first = startBench(server, flags);
    await first.process.waitForOutput("meeting");
    const stranger = await startBench(server, flags.replace("--nodes 5", "--nodes 6")).process.exited;
    expect([stranger.code, stranger.stderr]).toEqual([1, expect.stringContaining("was given another load")]);

    const ends = await Promise.all([first.ended(), startBench(server, flags).ended()]);
    expect(ends[1].report).toEqual(ends[0].report);
    expect(ends[0].report, ends[0].stdout).toMatchObject({
      problems: [],
      generators: [{ died: false }, { died: false }],
      limit: { lastHeld: { flipsPerSecond: 4 } },
      flips: { asked: 12 },
      latencyMs: { joinToPassing: { samples: 5 }, leaveToGone: { samples: 5 } },
    });
    await isCleanedUp(server);
  });

  test("a generator that dies fails the run by name, and the other cleans up after it", async () => {
    const server = await startServer();
    const [victim, survivor] = [0, 1].map(() => startBench(server, "--run doomed --generators 2 --nodes 4"));
    await victim.process.waitForOutput("holding");
    const name = /This generator is (\S+)\./.exec(victim.process.stderr)![1];
    await victim.process.kill();
    const { code, report } = await survivor.ended();
    expect([code, report.leftBehind]).toEqual([2, []]);
    expect(report.problems).toEqual([expect.stringMatching(`^the generator ${name} on .+ died$`)]);
    await isCleanedUp(server);
  });
});
