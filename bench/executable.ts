// Prints the size and the idle memory of the single executable, beside those of the Consul client in CONSUL_BIN.
// Name executables that other Nodes have built, and they are measured in place of dist/tsagent.
import { statSync } from "node:fs";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Child, run } from "../scripts/lib/child.js";
import { DIST } from "../scripts/lib/paths.js";
import { seenPassing } from "./compare/subject.js";
import { markdownTable, median, rounded } from "./lib/figures.js";
import { agentArgs, CONSUL_BIN, newIp, startServers } from "./lib/peers.js";
import { memoryOf } from "./lib/usage.js";

const COPIES = 3;
/** Past the first coordinate update, and the runtimes' first collections. */
const IDLE_MS = 60_000;
const MB = 2 ** 20;

const executables = process.argv.length > 2 ? process.argv.slice(2) : [join(DIST, "tsagent")];
const [server] = await startServers(1);
const config = { retry_join: [server!.ip], services: [{ name: "idle", port: 80 }] };
const subjects = [CONSUL_BIN, ...executables].map((file) => ({ file, copies: [] as Child[] }));
let started = 0;
for (let round = 0; round < COPIES; round++) {
  for (const { file, copies } of subjects) {
    copies.push(new Child(file, agentArgs(newIp(), config)));
    await seenPassing(server!, "idle", ++started);
  }
}
await sleep(IDLE_MS);

const figures = subjects.map(({ file, copies }) => ({
  name: basename(file),
  size: statSync(file).size / MB,
  rss: median(copies.map(({ pid }) => memoryOf(pid).rssMb)),
  // The rest of the RSS is pages of the file, which every copy on a host shares.
  private: median(copies.map(({ pid }) => memoryOf(pid).anonMb)),
}));
const rows = figures.map(({ name, size, rss, private: own }) => [
  name,
  ...[size, rss, rss / figures[0]!.rss, own].map(rounded),
]);
console.log(`${(await run(CONSUL_BIN, ["version"])).split("\n")[0]}, medians of ${COPIES}\n`);
console.log(markdownTable(["File", "Size, MB", "Idle RSS, MB", "Of Consul's", "Private, MB"], rows));
await Promise.all([server!.child, ...subjects.flatMap(({ copies }) => copies)].map((child) => child.kill()));
