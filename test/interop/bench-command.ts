import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { newIp, spawnCli, tempDir } from "../support/index.js";

/** Starts the generator. Unless `flags` say otherwise, it runs until it is stopped, and bears a busy machine. */
export function startBench(server: { address: string }, flags: string, bind = [newIp()]) {
  const json = join(tempDir(), "report.json");
  const usual = `--json ${json} --duration 5m --max-lag 1m ${bind.map((ip) => `--bind ${ip}`).join(" ")}`;
  const process = spawnCli(["bench", server.address, ...`${usual} ${flags}`.split(" ")]);
  const runName = () => /tsagent-bench-\w+/.exec(process.stderr)![0];
  const ended = async () => {
    const exit = await process.exited;
    expect(exit.code, exit.output).not.toBe(1);
    return { ...exit, report: JSON.parse(readFileSync(json, "utf8")) };
  };
  return { process, runName, ended, interrupt: () => process.stop("SIGINT").then(ended) };
}
