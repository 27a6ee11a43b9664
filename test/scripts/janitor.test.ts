import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/lib/paths.js";
import { eventually } from "../support/eventually.js";
import { spawnProcess } from "../support/process.js";

const OWNER = `
  import { Child } from "./scripts/lib/child.ts";
  import { tempDir } from "./test/support/temp.ts";
  const child = new Child("sh", ["-c", "sleep 120 & echo $!; wait"]);
  child.process.stdout.once("data", (pid) => console.log(JSON.stringify([[child.pid, Number(pid)], tempDir()])));`;

/** A zombie is dead too: not every container's first process reaps. */
function isAlive(pid) {
  try {
    return !readFileSync(`/proc/${pid}/stat`, "utf8").includes(") Z ");
  } catch {
    return false;
  }
}

test("a killed owner leaves no child, grandchild or directory behind", async () => {
  const owner = spawnProcess(process.execPath, ["--import", "tsx", "--input-type=module", "-e", OWNER], {
    cwd: ROOT,
  });
  await owner.waitForOutput("]\n");
  const [pids, folder] = JSON.parse(owner.stdout);
  const remains = () => [...pids.map(isAlive), existsSync(folder)];
  expect(remains()).toEqual([true, true, true]);

  await owner.kill();

  await eventually(() => expect(remains()).toEqual([false, false, false]));
});
