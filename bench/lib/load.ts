import { cpus, totalmem } from "node:os";
import { dirname } from "node:path";
import { Child, run } from "../../scripts/lib/child.js";
import { TSAGENT_BIN } from "../../scripts/lib/paths.js";
import type { Report } from "../../src/load/report.js";
import { CONSUL_BIN, newIp, type Server } from "./peers.js";

const NODES_PER_ADDRESS = 40;

export type LoadFlags = { nodes: number } & Record<string, string | number>;

/** Starts the built `tsagent bench`, and passes its progress on. */
export function startLoad(
  servers: Server[],
  flags: LoadFlags,
  { nodeFlags = [] as string[], readsServers = false } = {},
): Child {
  const mostNodes = flags["find-limit"] === "nodes" ? Number(flags["up-to"]) : flags.nodes;
  const addresses = Array.from({ length: Math.ceil(mostNodes / NODES_PER_ADDRESS) }, newIp);
  const args = [
    "bench",
    ...servers.map(({ ip }) => ip),
    ...(readsServers ? servers.map(({ ip }) => `--server-http=http://${ip}:8500`) : []),
    ...addresses.map((ip) => `--bind=${ip}`),
    ...Object.entries({ json: "-", ...flags }).map(([name, value]) => `--${name}=${value}`),
  ];
  // As a user starts it, with the flags that its launcher gives Node.
  const env = { PATH: `${dirname(process.execPath)}:${process.env.PATH}` };
  const generator =
    nodeFlags.length > 0
      ? new Child(process.execPath, [...nodeFlags, TSAGENT_BIN, ...args])
      : new Child(TSAGENT_BIN, args, { env });
  generator.process.stderr.pipe(process.stderr, { end: false });
  return generator;
}

export async function reportOf(generator: Child): Promise<Report> {
  const { stdout, stderr } = await generator.exited;
  if (stdout === "") throw new Error(`tsagent bench gave no report:\n${stderr.slice(-2000)}`);
  return JSON.parse(stdout) as Report;
}

export async function describeMachine(): Promise<string> {
  const [consul] = (await run(CONSUL_BIN, ["version"])).split("\n");
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return `${consul}, Node ${process.version}, ${cpus().length} cores of ${cpus()[0]?.model}, ${memory}`;
}
