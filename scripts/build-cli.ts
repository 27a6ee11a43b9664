import { isAscii } from "node:buffer";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { bundle } from "./lib/bundle.js";
import { Child } from "./lib/child.js";
import { DIST, ROOT } from "./lib/paths.js";

const WARM_UP_TIMEOUT_MS = 30_000;

/** Starts an agent that joins nothing, and keeps the bytecode of every function that ran. */
const WARM_UP = `
  const { renameSync, writeFileSync } = require("node:fs");
  const { load, CODE_CACHE } = require("./bin/load.cjs");
  const { main, script } = load();
  process.on("exit", () => {
    writeFileSync(CODE_CACHE + process.pid, script.createCachedData());
    renameSync(CODE_CACHE + process.pid, CODE_CACHE);
  });
  main("agent -node build -bind 127.0.0.1 -serf-lan-port 0 -http-port 0 -dns-port 0".split(" "));`;

/** Writes the CLI's bundle and its code cache, and returns the folders of the packages that went into it. */
export async function buildCli(): Promise<string[]> {
  // V8 would take an old cache for any source of the same length.
  for (const file of readdirSync(DIST))
    if (/^cli-.*\.cache$/.test(file)) rmSync(join(DIST, file), { force: true });
  const packages = await bundle("src/cli/main.ts", "dist/cli.cjs", {
    supported: { "dynamic-import": false },
  });
  if (!isAscii(readFileSync(join(DIST, "cli.cjs"))))
    throw new Error(
      "dist/cli.cjs must be ASCII: write the other letters in regular expressions as \\u escapes",
    );

  // If the agent cannot start here, the cache holds less, and the CLI works all the same.
  const agent = new Child(process.execPath, ["--input-type=commonjs", "--eval", WARM_UP], { cwd: ROOT });
  agent.process.stdout.once("data", () => agent.signal("SIGTERM"));
  const timer = setTimeout(() => agent.kill(), WARM_UP_TIMEOUT_MS);
  await agent.exited;
  clearTimeout(timer);
  return packages;
}
