import { TSAGENT_BIN } from "../../scripts/lib/paths.js";
import { formatEndpoint } from "../../src/runtime/address.js";
import { nameAt, newIp } from "./addresses.js";
import { Api } from "./http.js";
import { type ProcessOptions, runProcess, spawnProcess } from "./process.js";

/** Starts the built `tsagent` command. */
export const spawnCli = (args: string[], options?: ProcessOptions) =>
  spawnProcess(process.execPath, [TSAGENT_BIN, ...args], options);

/** Runs the built `tsagent` command to its end. */
export const runCli = (args: string[], options?: ProcessOptions) =>
  runProcess(process.execPath, [TSAGENT_BIN, ...args], options);

export interface TsagentOptions extends ProcessOptions {
  join: string[];
  ip?: string;
  name?: string;
  /** More flags for `tsagent join`. */
  args?: string[];
}

/** Starts `tsagent join` on an address of its own, and waits for nothing. */
export function spawnTsagent(options: TsagentOptions) {
  const { join, host, ip = host?.ip ?? newIp(), name = nameAt("ts", ip), args = [] } = options;
  const flags = ["--node", name, "--bind", ip, "--client", ip, ...args];
  return {
    name,
    ip,
    address: formatEndpoint({ host: ip, port: 8301 }),
    http: new Api(`http://${formatEndpoint({ host: ip, port: 8500 })}`, undefined, host?.network.relayPath),
    process: spawnCli(["join", ...join, ...flags], options),
  };
}

export type Tsagent = ReturnType<typeof spawnTsagent>;

/** Starts `tsagent join` and waits for its HTTP API. It may not be a member yet. */
export async function startTsagent(options: TsagentOptions) {
  const agent = spawnTsagent(options);
  await agent.process.whileRunning(() => agent.http.request("GET", "/v1/agent/checks"));
  return agent;
}
