import { readFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { TSAGENT_BIN } from "../../scripts/lib/paths.js";
import { runArguments } from "../interop/run-command.js";
import { type Consul, eventually, spawnProcess, startServer } from "../support/index.js";

let server: Consul;
beforeAll(async () => void (server = await startServer()));

const childrenOf = (pid: number) =>
  readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").split(" ").filter(Boolean).map(Number);
const zombiesOf = (pid: number) =>
  childrenOf(pid).filter((child) => /\) Z /.test(readFileSync(`/proc/${child}/stat`, "utf8")));

/** `tsagent run` as the first process of a PID namespace, as in a container, or under `init` there. */
async function runAsPidOne(service: string, command?: string[], init: string[] = []) {
  const { args, name } = runArguments(server.address, ["--service", service, "--drain", "100ms"], command);
  const unshare = spawnProcess("unshare", [
    "--pid",
    "--fork",
    "--kill-child",
    ...init,
    process.execPath,
    TSAGENT_BIN,
    ...args,
  ]);
  await unshare.waitForOutput("started\n");
  await eventually(async () => expect(await server.passing(service)).toEqual([name]));
  const [pid] = childrenOf(unshare.pid);
  expect(readFileSync(`/proc/${pid}/status`, "utf8")).toMatch(/^NSpid:.*\t1$/m);
  return { name, unshare, pid };
}

test.concurrent("signals reach the command, though the kernel gives PID 1 no default actions", async () => {
  const { name, unshare, pid } = await runAsPidOne("signalled");
  for (const signal of ["SIGHUP", "SIGQUIT", "SIGTERM"]) {
    process.kill(pid, signal);
    await unshare.waitForOutput(`got ${signal}`);
  }
  await eventually(async () => expect(await server.passing("signalled")).toEqual([]));
  unshare.process.stdin.write("exit 5\n");
  expect((await unshare.exited).code).toBe(5);
  await eventually(async () => (await server.memberStatus(name)) === "left");
});

test.concurrent(
  "a command with no handler dies of SIGTERM, which it would ignore as PID 1 itself",
  async () => {
    const { unshare, pid } = await runAsPidOne("plain", ["sh", "-c", "echo started; exec sleep 300"]);
    process.kill(pid, "SIGTERM");
    expect((await unshare.exited).code).toBe(143);
  },
);

/** Leaves an orphan that ends when a line is typed. */
const ORPHANING = ["sh", "-c", "exec 3<&0; (read -r _ <&3 &); echo started; exec sleep 300"];

test.concurrent(
  "an orphan stays a zombie, which the log warns of, and does not end the command",
  async () => {
    const { name, unshare, pid } = await runAsPidOne("orphaning", ORPHANING);
    unshare.process.stdin.write("\n");
    await eventually(() => zombiesOf(pid).length === 1);
    expect(unshare.stderr).toContain("cannot reap orphaned processes");
    expect(await server.passing("orphaning")).toEqual([name]);
  },
);

test.concurrent("under an init the orphan is reaped, and there is no warning", async () => {
  // A shell that waits for its command reaps whatever else it inherits, as tini does.
  const { unshare, pid } = await runAsPidOne("reaped", ORPHANING, ["sh", "-c", '"$@"; exit', "init"]);
  expect(childrenOf(pid)).toHaveLength(2);
  unshare.process.stdin.write("\n");
  await eventually(() => childrenOf(pid).length === 1);
  expect(unshare.stderr).not.toContain("cannot reap");
});
