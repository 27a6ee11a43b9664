import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/lib/paths.js";
import { Api, eventually, nameAt, newIp, spawnProcess, startServer } from "../support/index.js";

test("two copies of the Node example find each other, and one ends cleanly on SIGTERM", async () => {
  const server = await startServer();
  const [first, second] = [newIp(), newIp()].map((ip) => {
    const env = { HOST: ip, PORT: "8080", NODE_NAME: nameAt("example", ip) };
    const args = [join(ROOT, "examples/node-service/server.mjs"), server.address];
    return { address: `${ip}:8080`, process: spawnProcess(process.execPath, args, { env }) };
  });
  const peers = async () => (await new Api(`http://${first.address}`).get("/")).peers.sort();

  await first.process.whileRunning(async () =>
    expect(await peers()).toEqual([first.address, second.address].sort()),
  );
  expect(await second.process.stop()).toMatchObject({ code: 0, stdout: "listening on port 8080\n" });
  await eventually(async () => expect(await peers()).toEqual([first.address]));
});
