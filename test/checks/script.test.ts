import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { runCommand, shellArgs } from "../../src/runtime/command.js";
import { eventually } from "../support/eventually.js";
import { ManualClock } from "../support/manual-clock.js";
import { tempDir } from "../support/temp.js";
import { manualCheck, runCheck } from "./run-check.js";
import { isRunning } from "./targets.js";

afterEach(() => vi.unstubAllEnvs());

const script = (line: string, ...args: string[]) => ({ kind: "script", args: ["sh", "-c", line, ...args] });

/** A script that leaves a child behind, and a wait for that child's pid. */
function withChild(ending: string) {
  const file = join(tempDir(), "pid");
  const childPid = () => eventually(() => Number(readFileSync(file, "utf8")) || false);
  return { probe: script(`sleep 300 & echo $! > "$0"; ${ending}`, file), childPid };
}

test.each([
  ["echo fine", "passing", "fine\n"],
  ["echo slow >&2; exit 1", "warning", "slow\n"],
  ["exit 2", "critical", ""],
  ["kill -9 $$", "critical", ""],
  ["kill -35 $$", "critical", ""],
  ["cat", "passing", ""],
  ["set -e; echo 1 > /dev/stdout; echo 2 > /dev/stderr; echo 3", "passing", "1\n2\n3\n"],
  ["trap '' TERM; kill -s TERM -- -$$ && echo leads its group", "passing", "leads its group\n"],
])("%j is %s", async (line, status, output) => {
  expect(await runCheck(script(line))).toEqual({ status, output });
});

test("arguments reach the program as they are", async () => {
  expect((await runCheck({ kind: "script", args: ["echo", "$HOME; `id` *"] })).output).toBe(
    "$HOME; `id` *\n",
  );
});

test("long output keeps its end, in whole characters", async () => {
  expect((await runCheck(script("printf aéébc"), { outputMaxSize: 5 })).output).toBe(
    "Captured 5 of 7 bytes\n...\nébc",
  );
});

test.each([
  [["no-such-program"], 'exec: "no-such-program": executable file not found in $PATH'],
  [["/no/such/program"], "fork/exec /no/such/program: no such file or directory"],
  [["/"], "fork/exec /: permission denied"],
  [["echo", "a\0b"], expect.stringContaining("without null bytes")],
])("%j cannot start", async (args, output) => {
  expect(await runCheck({ kind: "script", args })).toEqual({ status: "critical", output });
});

test.each(["wait", "exit 0"])("a timeout kills the children of a script that ends in %j", async (ending) => {
  const { probe, childPid } = withChild(ending);
  const result = await manualCheck(probe).run(childPid);
  expect(result).toEqual({ status: "critical", output: "Timed out (30s) running check" });
  const pid = await childPid();
  await eventually(() => !isRunning(pid));
});

test("a timeout counts at once, whatever the threshold", async () => {
  const { probe, childPid } = withChild('[ -e "$0.ran" ] && wait; kill $!; rm "$0"; touch "$0.ran"');
  const check = manualCheck({ ...probe, timeoutMs: 1_500 }, { failuresBeforeCritical: 5 });
  expect((await check.run()).status).toBe("passing");
  expect(await check.run(childPid)).toEqual({ status: "critical", output: "Timed out (1.5s) running check" });
});

test("stopping a check kills its script", async () => {
  const { probe, childPid } = withChild("wait");
  const check = manualCheck(probe);
  check.clock.advance(0);
  const pid = await childPid();
  check.stop();
  await eventually(() => !isRunning(pid));
  expect(check.results).toEqual([]);
});

test("a command gets its input and environment, and need not read the input", async () => {
  const run = (line: string, stdin: string) =>
    runCommand(new ManualClock(), shellArgs(line), { outputMaxSize: 99, stdin, env: { GREETING: "hello" } });
  expect(await run("echo $GREETING; cat /dev/stdin", "$(id)")).toEqual({
    exitCode: 0,
    killed: false,
    output: "hello\n$(id)",
  });
  expect((await run("exit 3", "x".repeat(1e7))).exitCode).toBe(3);
});

test("a script inherits every variable but our secrets, whatever its name", async () => {
  for (const name of ["TSAGENT_ENCRYPT", "TSAGENT_TOKEN", "TSAGENT_HCL", "CONSUL_LOCAL_CONFIG"])
    vi.stubEnv(name, "s3cr3t");
  vi.stubEnv("discovery.type", "single node");
  vi.stubEnv("CONSUL_HTTP_TOKEN", "shared");
  const { output } = await runCommand(new ManualClock(), ["env"], { outputMaxSize: 1e6 });
  expect(output.includes("s3cr3t")).toBe(false);
  const kept = output.split("\n").filter((line) => /^(discovery|CONSUL_HTTP_TOKEN=)/.test(line));
  expect(kept.sort()).toEqual(["CONSUL_HTTP_TOKEN=shared", "discovery.type=single node"]);
});

test("a timeout does not wait for a descendant that has left the group with the output open", async () => {
  const file = join(tempDir(), "pid");
  const escapedPid = () => eventually(() => Number(readFileSync(file, "utf8")) || false);
  const result = await manualCheck(
    script(`setsid sh -c 'echo $$ > "$0"; exec sleep 100' "$0" & wait`, file),
  ).run(escapedPid);
  process.kill(await escapedPid());
  expect(result.output).toBe("Timed out (30s) running check");
});
