import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/lib/paths.js";
import { Api, eventually, Network, spawnProcess, startServer } from "../support/index.js";

const example = (path: string) => join(ROOT, "examples", path);
const PATH = `${join(ROOT, "bin")}:${process.env.PATH}`;
const apiAt = (network: Network, ip: string, port: number) =>
  new Api(`http://${ip}:${port}`, undefined, network.relayPath);

test("the wrapped program is found at its address, and goes on SIGTERM", async () => {
  const network = await Network.create();
  const [serverHost, host] = await network.addHosts(2);
  network.setNames({ "consul.internal": [serverHost.ip] });
  const server = await startServer({ host: serverHost });
  const program = spawnProcess(example("wrapped-program/start.sh"), [], {
    host,
    env: { PATH, TSAGENT_JOIN: "consul.internal" },
  });
  await program.whileRunning(async () => (await server.passing("hello")).length === 1);
  const [{ Node, Service }] = await server.http.get("/v1/health/service/hello");
  expect((await apiAt(network, Node.Address, Service.Port).request("GET", "/")).text).toMatch(/^Hello from /);
  expect(await program.stop()).toMatchObject({ code: 0, stdout: "listening on port 8080\n" });
  await eventually(async () => expect(await server.http.get("/v1/catalog/service/hello")).toEqual([]));
});
