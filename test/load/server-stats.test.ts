import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { serverApis } from "../../src/cli/bench/server-api.js";
import { ServerStats } from "../../src/load/server-stats.js";
import { systemClock } from "../../src/runtime/clock.js";

/** The figures of a server whose JSON metrics fail with `failure`. The Consuls of CI have no gauge that is NaN. */
async function figuresDespite(failure) {
  const bodies = {
    "/v1/agent/self": JSON.stringify({ Stats: { serf_lan: { intent_queue: "3" } } }),
    "/v1/agent/metrics?format=prometheus": "process_resident_memory_bytes 9e+07\n",
  };
  const server = createServer(({ url }, response) =>
    response.writeHead(url in bodies ? 200 : 500, { Connection: "close" }).end(bodies[url] ?? failure),
  ).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const apis = serverApis([`http://127.0.0.1:${server.address().port}`], {});
  const stats = new ServerStats({ clock: systemClock }, apis);
  await stats.start();
  stats.stop();
  return stats.latest;
}

test("a server that has just started, and cannot write its gauges, gives its other figures", async () => {
  expect(await figuresDespite("json: unsupported value: NaN")).toEqual({
    serverCpuPercent: null,
    serverMemoryMb: 90,
    raftCommitMs: null,
    gossipQueue: 3,
  });
});

test("any other failure stops the run before it starts", async () => {
  await expect(figuresDespite("no memory")).rejects.toThrow(/cannot read the figures of .*: it answered 500/);
});
