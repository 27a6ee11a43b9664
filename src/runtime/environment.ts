// What the programs that we start inherit. The launcher records, in TSAGENT_LAUNCHER_* variables, what would be lost.
// That is bin/tsagent in the npm package, and src/launcher in the single executable.

/** The variables that may hold our gossip key or tokens. CONSUL_HTTP_TOKEN is for any client of Consul, and stays. */
const OUR_SECRETS = [
  "TSAGENT_ENCRYPT",
  "TSAGENT_TOKEN",
  "TSAGENT_HCL",
  "CONSUL_LOCAL_CONFIG",
  "CONSUL_INTRO_TOKEN",
];

/** The environment that we were given, less our secrets. */
export function inheritedEnvironment(): NodeJS.ProcessEnv {
  const isOurs = (name: string): boolean =>
    OUR_SECRETS.includes(name) ||
    name.startsWith("TSAGENT_LAUNCHER_") ||
    (name === "LD_LIBRARY_PATH" && process.env.TSAGENT_LAUNCHER_LIBRARIES !== undefined);
  const variables = [...Object.entries(process.env), ...variablesDroppedByShell()];
  return Object.fromEntries([...variables.filter(([name]) => !isOurs(name)), ...withheldVariables()]);
}

export function isSingleExecutable(): boolean {
  return process.env.TSAGENT_LAUNCHER_EXECUTABLE !== undefined;
}

/** The descriptor from which `run` can read the number of each real-time signal that it is sent. */
export function signalPipe(): number | undefined {
  return Number(process.env.TSAGENT_LAUNCHER_SIGNAL_PIPE) || undefined;
}

/** The NODE_OPTIONS that `run` was given, which the launcher kept from our own Node. */
export function withheldNodeOptions(): string | undefined {
  return process.env.TSAGENT_LAUNCHER_NODE_OPTIONS;
}

/** The soft limit on open files, as it was before Node raised it to the hard one. */
export function originalOpenFilesLimit(): number | undefined {
  return Number(process.env.TSAGENT_LAUNCHER_OPEN_FILES) || undefined;
}

function withheldVariables(): [string, string][] {
  const prefix = "TSAGENT_LAUNCHER_WITHHELD_";
  return Object.entries(process.env)
    .filter(([name]) => name.startsWith(prefix))
    .map(([name, value]) => [name.slice(prefix.length), value!]);
}

function variablesDroppedByShell(): [string, string][] {
  const entries = Buffer.from(process.env.TSAGENT_LAUNCHER_VARIABLES ?? "", "base64").toString();
  return [...entries.matchAll(/([^=\0]+)=([^\0]*)/g)].map(([, name, value]) => [name!, value!]);
}
