import { expect } from "vitest";
import type { Finding } from "../../src/doctor/findings.js";
import { runCli } from "../support/index.js";
import type { ProcessOptions } from "../support/process.js";

/** Runs `tsagent doctor --json`, and checks what must hold of every report. */
export async function runDoctor(args: string[], options?: ProcessOptions) {
  const { code, stdout, stderr } = await runCli(["doctor", "--json", ...args], options);
  expect(stderr).toBe("");
  const { ok, findings }: { ok: boolean; findings: Finding[] } = JSON.parse(stdout);
  /** Each finding as one line, "check: detail -> fix". */
  const linesOf = (wanted: string) =>
    findings
      .filter(({ status }) => status === wanted)
      .map(({ check, detail, fix }) => `${check}: ${detail} -> ${fix}`);
  const [faults, warnings] = [linesOf("fault"), linesOf("warning")];
  expect([code, ok]).toEqual(faults.length > 0 ? [1, false] : [0, true]);
  expect([...faults, ...warnings].join("\n")).not.toContain("undefined");
  const skipped = findings.filter(({ status }) => status === "skipped").map(({ check }) => check);
  return { faults, warnings, skipped };
}

/** Matches a list of exactly these lines. */
export const lines = (...patterns: (RegExp | string)[]) =>
  patterns.map((pattern) => expect.stringMatching(pattern));
