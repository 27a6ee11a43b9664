import { join } from "node:path";
import { Api, nameAt, newIp, spawnCli } from "../support/index.js";

export const WRAPPED = [process.execPath, join(import.meta.dirname, "../fixtures/wrapped.cjs")];

/** The arguments of `tsagent run` on an address of its own. */
export function runArguments(joinAddress: string, flags: string[], command = WRAPPED) {
  const ip = newIp();
  const name = nameAt("run", ip);
  const args = [
    "run",
    "--join",
    joinAddress,
    "--node",
    name,
    "--bind",
    ip,
    "--client",
    ip,
    ...flags,
    "--",
    ...command,
  ];
  return { ip, name, args, http: new Api(`http://${ip}:8500`) };
}

export function spawnRun(...given: Parameters<typeof runArguments>) {
  const { args, ...identity } = runArguments(...given);
  const child = spawnCli(args);
  return {
    ...identity,
    process: child,
    order: (line: string) => void child.process.stdin.write(`${line}\n`),
  };
}
