import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { TSAGENT_BIN } from "../../scripts/lib/paths.js";
import { defer } from "../support/cleanup.js";
import { Api, eventually, newIp, tempDir } from "../support/index.js";

/** A pipe that is held open and never read. */
function stalledPipe() {
  const path = join(tempDir(), "log");
  execFileSync("mkfifo", [path]);
  const fd = openSync(path, "r+");
  defer(() => closeSync(fd));
  return fd;
}

test.concurrent.each([
  ["join", "pipe", 0],
  ["join", "socket", 0],
  ["run", "pipe", 143],
  ["run", "socket", 143],
])(
  "%s goes on, counts lost lines and stops when nobody reads its log's %s",
  async (command, kind, status) => {
    const ip = newIp();
    const log = kind === "pipe" ? stalledPipe() : "pipe";
    const flags = ["--join", newIp(), "--bind", ip, "--client", ip];
    const wrapped = command === "run" ? ["--", "sleep", "60"] : [];
    const agent = spawn(process.execPath, [TSAGENT_BIN, command, ...flags, ...wrapped], {
      stdio: ["ignore", log, log],
    });
    defer(() => void agent.kill("SIGKILL"));
    const http = new Api(`http://${ip}:8500`);
    // Each change of its status logs its ID.
    const ID = "x".repeat(8_000);
    await eventually(() => http.put("/v1/agent/check/register", { ID, Name: "long", TTL: "1h" }));
    for (let flips = 0; flips < 120; flips++) {
      await http.put(`/v1/agent/check/pass/${ID}`);
      await http.put(`/v1/agent/check/fail/${ID}`);
    }
    expect(JSON.stringify(await http.get("/v1/agent/metrics"))).toContain("log_lines_dropped");
    agent.kill("SIGTERM");
    expect(await once(agent, "exit")).toEqual([status, null]);
  },
);
