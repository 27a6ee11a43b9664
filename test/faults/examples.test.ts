import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/lib/paths.js";
import {
  Api,
  CONSUL_BIN,
  eventually,
  Network,
  spawnProcess,
  startServer,
  tempDir,
} from "../support/index.js";
import { buildWithoutDocker } from "./dockerfile.js";

const example = (path: string) => join(ROOT, "examples", path);
const PATH = `${join(ROOT, "bin")}:${process.env.PATH}`;
const apiAt = (network: Network, ip: string, port: number) =>
  new Api(`http://${ip}:${port}`, undefined, network.relayPath);

test.concurrent("the wrapped program is found at its address, and goes on SIGTERM", async () => {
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

test.concurrent(
  "the commands of the Dockerfile and the Compose file give two instances on three servers",
  async () => {
    const compose = readFileSync(example("docker/compose.yaml"), "utf8");
    const setting = (key: string) => new RegExp(`^ +${key}: (.*)$`, "m").exec(compose)![1];
    const image = await buildWithoutDocker(
      example(join("docker", setting("context"), setting("dockerfile"))),
      example(join("docker", setting("context"))),
    );

    const network = await Network.create();
    const names = [...compose.matchAll(/^ {2}(consul-\d):/gm)].map(([, name]) => name);
    const serverHosts = await network.addHosts(names.length);
    network.setNames(Object.fromEntries(names.map((name, at) => [name, [serverHosts[at].ip]])));
    for (const [at, host] of serverHosts.entries()) {
      // What the image's entrypoint and the container's host name supply.
      const own = [`-data-dir=${tempDir()}`, `-node=${names[at]}`];
      spawnProcess(CONSUL_BIN, [...setting("command").split(" "), ...own], { host });
    }
    const replicas = (await network.addHosts(Number(setting("replicas")))).map((host, at) => {
      const [program, ...args] = [...image.entrypoint, ...image.command];
      const env = { ...image.env, TSAGENT_JOIN: setting("TSAGENT_JOIN"), TSAGENT_NODE: `hello-${at}` };
      return spawnProcess(program, args, { host, env, cwd: image.cwd });
    });

    const api = apiAt(network, serverHosts[0].ip, 8500);
    const passing = async () =>
      (await api.get("/v1/health/service/hello?passing")).map(({ Node }) => Node.Node).sort();
    await replicas[0].whileRunning(
      async () => expect(await passing()).toEqual(["hello-0", "hello-1"]),
      120_000,
    );
    await eventually(async () => expect(await api.get("/v1/status/peers")).toHaveLength(3));
    expect((await replicas[0].stop()).code).toBe(0);
    await eventually(async () => expect(await passing()).toEqual(["hello-1"]));
  },
);
