// What the command of `run` gets from us, and what we get from it. No server is needed: it starts without one.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { isRunning } from "../checks/targets.js";
import { KEY } from "../config/samples.js";
import { runArguments } from "../interop/run-command.js";
import { eventually, newIp, spawnProcess, tempDir } from "../support/index.js";

const sh = (line: string) => ["sh", "-c", line];

/** Declares the tests for one launcher: the npm package's, or the single executable. */
export function inheritanceTests(tsagent: string) {
  /** Starts `tsagent run` from a shell line, in which it is "$@". */
  function run(command: string[], { line = 'exec "$@"', env = {}, flags = [] } = {}) {
    const { args } = runArguments(newIp(), flags, command);
    return spawnProcess("bash", ["--norc", "-c", line, "bash", tsagent, ...args], { env });
  }

  test("gets every variable but our secrets, whatever its name", async () => {
    const secrets = { TSAGENT_ENCRYPT: KEY, TSAGENT_TOKEN: "s3cr3t", TSAGENT_HCL: 'acl_token = "s3cr3t"' };
    const others = { "discovery.type": "a=b\nc", "my-name": "é", TSAGENT_DATACENTER: "dc2", EMPTY: "" };
    const { stdout } = await run(["env", "-0"], { env: { ...secrets, ...others } }).exited;
    const got = stdout.split("\0").filter((entry) => /^(TSAGENT_|discovery|my-|EMPTY)/.test(entry));
    expect(got.sort()).toEqual(
      Object.entries(others)
        .map((entry) => entry.join("="))
        .sort(),
    );
  });

  test("is the only one to get NODE_OPTIONS", async () => {
    const preload = join(tempDir(), "preload.cjs");
    writeFileSync(preload, 'console.log("preloaded in", process.argv[1])');
    const NODE_OPTIONS = `--require ${preload}`;
    const command = [process.execPath, "--print", "process.env.NODE_OPTIONS", "command"];
    const { stdout } = await run(command, { env: { NODE_OPTIONS } }).exited;
    expect(stdout).toBe(`preloaded in command\n${NODE_OPTIONS}\n`);
  });

  test.each([[[]], [[3]], [[5, 12]], [[3, 4, 5, 6, 7, 8, 40]]])(
    "gets the descriptors %j, and none of Node's",
    async (descriptors) => {
      const opening = descriptors.map((fd) => `${fd}< <(echo ${fd})`).join(" ");
      const reading = descriptors.map((fd) => `cat /dev/fd/${fd};`).join(" ");
      // Some builds of Node leak a /dev/urandom to every child.
      const listing = "find /proc/$$/fd -type l ! -lname /dev/urandom -printf '%f\\n'; exit";
      const bare = await spawnProcess("bash", [
        "--norc",
        "-c",
        `exec "$@" ${opening}`,
        "bash",
        ...sh(`${reading} ${listing}`),
      ]).exited;
      const wrapped = await run(sh(`${reading} ${listing}`), { line: `exec "$@" ${opening}` }).exited;
      expect(wrapped.stdout).toBe(bare.stdout);
      expect(wrapped.stdout).toContain([...descriptors, 0, 1, 2].join("\n"));
    },
  );

  test("is the process that systemd's sockets are for", async () => {
    const { stdout } = await run(sh("echo $((LISTEN_PID - $$))"), { line: 'LISTEN_PID=$$ exec "$@"' }).exited;
    expect(stdout).toBe("0\n");
  });

  test("gets the limit on open files that we were given", async () => {
    const { stdout } = await run(sh("ulimit -Sn"), { line: 'ulimit -Sn 321; exec "$@"' }).exited;
    expect(stdout).toBe("321\n");
  });

  test("can write to /dev/stdout and /dev/stderr", async () => {
    const command = sh("echo out > /dev/stdout; echo err > /dev/stderr");
    const { stdout } = await run(command, { line: '"$@" 2>&1 | cat' }).exited;
    expect(stdout).toContain("out\n");
    expect(stdout).toContain("err\n");
  });

  test.each([15, 34, 64])("gives 128 + %i when that signal ends it", async (signal) => {
    expect((await run(sh(`kill -${signal} $$`)).exited).code).toBe(128 + signal);
  });

  test("has its process group waited for", async () => {
    const file = join(tempDir(), "last");
    const worker = `trap 'sleep 0.5; echo finished > ${file}; exit' TERM; echo ready; sleep 60 & wait`;
    const agent = run(["sh", "-c", 'sh -c "$0" & read -r _; exit 3', worker], {
      flags: ["--stop-timeout", "1m"],
    });
    await agent.waitForOutput("ready\n");
    const atExit = new Promise((resolve) =>
      agent.process.on("exit", () => resolve(readFileSync(file, "utf8"))),
    );
    agent.process.stdin.write("\n");
    expect([await atExit, (await agent.exited).code]).toEqual(["finished\n", 3]);
  });

  test("has what is left of its group killed after --stop-timeout", async () => {
    const agent = run(sh("trap '' TERM; sleep 60 & echo $!"), { flags: ["--stop-timeout", "100ms"] });
    const { code, stdout, stderr } = await agent.exited;
    expect([code, stderr]).toEqual([0, expect.stringContaining("did not stop in time")]);
    await eventually(() => !isRunning(Number(stdout)));
  });

  test("is stopped when we are killed", async () => {
    const agent = run(sh("echo $$; exec sleep 100"));
    await agent.waitForOutput("the command is running");
    agent.signal("SIGKILL");
    const { stdout } = await agent.exited;
    await eventually(() => !isRunning(Number(stdout)));
  });
}
