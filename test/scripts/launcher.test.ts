import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/lib/paths.js";
import { runProcess } from "../support/process.js";
import { tempDir } from "../support/temp.js";

test("V8 accepts the code cache that the build made", async () => {
  const expression = `require("./bin/load.cjs").load().script.cachedDataRejected`;
  const { output } = await runProcess(process.execPath, ["--input-type=commonjs", "--print", expression], {
    cwd: ROOT,
  });
  expect(output).toBe("false\n");
});

test("Node takes the flags with which the launcher starts a load generator", async () => {
  const env = { PATH: `${dirname(process.execPath)}:${process.env.PATH}` };
  const exit = await runProcess(join(ROOT, "bin", "tsagent"), ["bench", "--help"], { env });
  expect(exit).toMatchObject({ code: 0, stdout: expect.stringContaining("--find-limit"), stderr: "" });
});

/** A copy of the built command, after `spoil` has been at the bytes of one of its files. */
function spoiltCopy(file: RegExp, spoil: (bytes: Buffer) => Buffer | string | undefined) {
  const copy = tempDir();
  for (const folder of ["bin", "dist"]) cpSync(join(ROOT, folder), join(copy, folder), { recursive: true });
  const path = join(
    copy,
    "dist",
    readdirSync(join(copy, "dist")).find((name) => file.test(name)),
  );
  const spoilt = spoil(readFileSync(path));
  if (spoilt === undefined) rmSync(path);
  else writeFileSync(path, spoilt);
  return join(copy, "bin", "tsagent");
}

test.each([
  ["missing", () => undefined],
  ["not V8's", () => "something else"],
  ["cut short", (bytes) => bytes.subarray(0, 9_000)],
  ["damaged inside", (bytes) => bytes.fill(0xff, 1_000, bytes.length - 1_000)],
])("the CLI runs when its code cache is %s", async (_, spoil) => {
  const exit = await runProcess(spoiltCopy(/\.cache$/, spoil), ["version"]);
  expect(exit).toMatchObject({ code: 0, stdout: expect.stringMatching(/^tsagent \d/), stderr: "" });
});

test("a patch that keeps the bundle's length takes effect", async () => {
  const patched = spoiltCopy(/^cli\.cjs$/, (bytes) =>
    String(bytes).replace("join a pool and", "JOIN A POOL AND"),
  );
  expect((await runProcess(patched, ["--help"])).stdout).toContain("JOIN A POOL AND");
});

test.each([
  ["is off at first", "while (!isDone()) work();", false],
  ["comes back to a busy process", "(function turn() { work(); isDone() || setImmediate(turn); })();", true],
])("the optimiser %s, and results stay right", async (_, loop, isOptimised) => {
  // Only a turn of the event loop lets the launcher notice that the process is busy.
  const program = `
    require("./bin/load.cjs").load();
    function hotSum(items) { return items.reduce((sum, { value }) => sum + value, 0); }
    function work() {
      for (let length = 0; length < 300; length++) {
        const items = Array.from({ length }, (_, value) => ({ value }));
        require("node:assert").equal(hotSum(items), (length * (length - 1)) / 2);
      }
    }
    const isDone = () => process.cpuUsage().user > 1_500_000;
    ${loop}`;
  const args = ["--trace-opt", "--input-type=commonjs", "--eval", program];
  const { code, stdout, stderr } = await runProcess(process.execPath, args, { cwd: ROOT });
  expect([code, stderr, /completed .*(hotSum|work)/.test(stdout)]).toEqual([0, "", isOptimised]);
});
