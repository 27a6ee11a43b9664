// The single executable, far from this checkout. What needs a container is in containers/.
import { once } from "node:events";
import { copyFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { run } from "../../scripts/lib/child.js";
import { ROOT } from "../../scripts/lib/paths.js";
import { inheritanceTests } from "../cli/inheritance.js";
import { runArguments } from "../interop/run-command.js";
import {
  type Consul,
  defer,
  eventually,
  newIp,
  runCli,
  runProcess,
  spawnProcess,
  startServer,
  tempDir,
} from "../support/index.js";

/** Consul 1.16.4 for linux/amd64, without its symbols or its web UI. */
const CONSUL_BYTES = 122_761_378;

const tsagent = join(tempDir(), "tsagent");
let server: Consul;

beforeAll(async () => {
  await run(process.execPath, ["--import", "tsx", "scripts/build-executable.ts", tsagent], { cwd: ROOT });
  server = await startServer();
});

function spawnRun(flags: string[], command: string[]) {
  const { args, ...identity } = runArguments(server.address, flags, command);
  return { ...identity, process: spawnProcess(tsagent, args, { cwd: tempDir() }) };
}

describe.concurrent("the command of run", () => inheritanceTests(tsagent));

describe.concurrent("the file", () => {
  test("is smaller than Consul's", () => expect(statSync(tsagent).size).toBeLessThan(CONSUL_BYTES));

  test("has every command, and takes none of Node's flags", async () => {
    const { stdout: help } = await runCli(["--help"]);
    const commands = [...help.matchAll(/^ {2}([a-z]+) {2}/gm)].map(([, name]) => [name, "--help"]);
    expect(commands.length).toBeGreaterThan(8);
    for (const args of [...commands, ["--help"], ["--version"], ["--eval", "0"]]) {
      const [ours, packaged] = await Promise.all([runProcess(tsagent, args), runCli(args)]);
      expect(ours).toEqual(packaged);
    }
  });

  test("ignores the NODE_OPTIONS of an image's own Node", async () => {
    const env = { NODE_OPTIONS: "--require ./missing.js --flag-of-a-later-node" };
    expect(await runProcess(tsagent, ["version"], { env })).toMatchObject({ code: 0, stderr: "" });
  });

  test.each([2 ** 20, 2 ** 26])("says so if it was cut to %i bytes", async (length) => {
    const copy = join(tempDir(), "tsagent");
    copyFileSync(tsagent, copy);
    truncateSync(copy, length);
    const { code, stderr } = await runProcess(copy, ["version"]);
    expect([code, stderr]).toEqual([1, expect.stringContaining("cut short")]);
  });
});

describe.concurrent("a script check", () => {
  test.each([
    ["echo out > /dev/stdout; echo err > /dev/stderr", "passing", "out\nerr\n"],
    ["ulimit -Sn; env | grep -c TSAGENT_LAUNCHER", "warning", expect.stringMatching(/^\d+\n0\n$/)],
    ["echo dying; kill -40 $$", "critical", "dying\n"],
  ])("%s is %s", async (line, Status, Output) => {
    const { http } = spawnRun(["--service", "checked", "--check-cmd", line], ["sleep", "300"]);
    await eventually(async () =>
      expect(Object.values(await http.get("/v1/agent/checks"))).toMatchObject([{ Status, Output }]),
    );
  });
});

test.concurrent("real-time signals are passed on, and SIGRTMIN+3 drains first", async () => {
  const script = "trap 'echo got 40' 40; trap 'exit 7' 37; echo ready; while sleep 0.05; do :; done";
  const { name, process: agent } = spawnRun(["--service", "real-time"], ["sh", "-c", script]);
  await agent.waitForOutput("ready\n");
  await eventually(async () => expect(await server.passing("real-time")).toEqual([name]));
  process.kill(agent.pid, 40);
  await agent.waitForOutput("got 40\n");
  expect(agent.stderr).not.toContain("draining");
  process.kill(agent.pid, 37);
  expect(await agent.exited).toMatchObject({ code: 7, stderr: expect.stringContaining("draining") });
});

test.concurrent("the bundle for AWS is inside it, and runs in its thread", async () => {
  const instance = `<instancesSet><item><privateIpAddress>${server.ip}</privateIpAddress></item></instancesSet>`;
  const reply = `<DescribeInstancesResponse><reservationSet><item>${instance}</item></reservationSet></DescribeInstancesResponse>`;
  const ip = newIp();
  const ec2 = createServer((_, response) => response.end(reply)).listen(8080, ip);
  defer(() => ec2.close());
  await once(ec2, "listening");
  const env = {
    AWS_ENDPOINT_URL_EC2: `http://${ip}:8080`,
    AWS_EC2_METADATA_DISABLED: "true",
  };
  const query =
    "provider=aws region=eu-west-1 tag_key=role tag_value=consul access_key_id=id secret_access_key=key";
  const { args, name } = runArguments(query, [], ["sleep", "300"]);
  await spawnProcess(tsagent, args, { env }).whileRunning(
    async () => (await server.memberStatus(name)) === "alive",
  );
});

test.concurrent("a handler can open its input as /dev/stdin", async () => {
  const file = join(tempDir(), "instances.json");
  const flags = ["--wait-for", "consul", "--watch", "consul", "--on-change", `cat /dev/stdin > ${file}`];
  const { code, stdout } = await spawnRun(flags, ["cat", file]).process.exited;
  expect([code, JSON.parse(stdout)]).toMatchObject([0, [{ Node: { Node: server.name } }]]);
});

test.concurrent("a command that cannot start gives a shell's status", async () => {
  const script = join(tempDir(), "script");
  writeFileSync(script, "#!/no/such/interpreter\n", { mode: 0o755 });
  const statusOf = async (program: string) => (await spawnRun([], [program]).process.exited).code;
  expect(await Promise.all(["no-such-program", script, "/etc/passwd"].map(statusOf))).toEqual([
    127, 127, 126,
  ]);
});
