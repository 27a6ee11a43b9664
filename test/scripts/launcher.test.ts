import { cpSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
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

test.each([
  ["missing", (path) => rmSync(path)],
  ["not V8's", (path) => writeFileSync(path, "something else")],
])("the CLI runs when its code cache is %s", async (_, spoil) => {
  const copy = tempDir();
  for (const folder of ["bin", "dist"]) cpSync(join(ROOT, folder), join(copy, folder), { recursive: true });
  spoil(
    join(
      copy,
      "dist",
      readdirSync(join(copy, "dist")).find((file) => file.endsWith(".cache")),
    ),
  );

  const exit = await runProcess(process.execPath, [join(copy, "bin", "tsagent"), "version"]);

  expect(exit).toMatchObject({ code: 0, stdout: expect.stringMatching(/^tsagent \d/), stderr: "" });
});

test("a busy process gets the optimiser back", async () => {
  const program = `
    require("./bin/load.cjs").load();
    let flags;
    require("node:v8").setFlagsFromString = (given) => (flags = given);
    const spin = () => (flags ? console.log(flags) : setImmediate(spin));
    spin();`;
  const { output } = await runProcess(process.execPath, ["--input-type=commonjs", "--eval", program], {
    cwd: ROOT,
  });
  expect(output).toBe("--opt\n");
});
