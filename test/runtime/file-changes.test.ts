import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { onFileChange } from "../../src/runtime/file-changes.js";
import { folderOf } from "../config/samples.js";
import { ManualClock } from "../support/manual-clock.js";

test("a new file, its mending in place and its removal are each reported once, after they settle", () => {
  const [clock, folder, changed] = [new ManualClock(), folderOf({}), vi.fn()];
  const file = join(folder, "a.hcl");
  const stop = onFileChange(clock, () => [folder], changed);
  const steps = [() => writeFileSync(file, "a ="), () => writeFileSync(file, "a = 1"), () => rmSync(file)];
  for (const [earlier, step] of steps.entries()) {
    step();
    clock.advance(1_000);
    expect(changed).toHaveBeenCalledTimes(earlier);
    clock.advance(5_000);
    expect(changed).toHaveBeenCalledTimes(earlier + 1);
  }
  stop();
  expect(clock.pending).toBe(0);
});
