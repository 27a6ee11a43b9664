import { didYouMean } from "../input/suggest.js";
import { TsagentError } from "../runtime/errors.js";
import { explain } from "../runtime/setting-error.js";
import { CONSUL_VERSION, TSAGENT_VERSION } from "../runtime/version.js";
import { HelpShown, usageError } from "./command-line.js";
import { printable } from "./log-format.js";
import { print, table } from "./output.js";
import { trapSignals } from "./signals.js";
import { finishOutput, writerFor } from "./standard-streams.js";

interface Entry {
  summary: string;
  /** `run` gets the arguments after the command's name, and gives the exit status. */
  load(): Promise<{ run(argv: string[]): Promise<number> }>;
  /** Whether it runs an agent until it is signalled, and so must hear a signal that comes while it loads. */
  serves?: boolean;
}

const COMMANDS: Record<string, Entry> = {
  join: { summary: "join a pool and register services", load: () => import("./join.js"), serves: true },
  agent: { summary: "stand in for `consul agent`", load: () => import("./agent.js"), serves: true },
  run: { summary: "run a command, listed while it runs", load: () => import("./run.js"), serves: true },
  doctor: { summary: "say why a join or a sync would fail", load: () => import("./doctor.js") },
  validate: { summary: "check config files", load: () => import("./validate.js") },
  members: { summary: "list the members of the pool", load: () => import("./members.js") },
  status: { summary: "show membership, servers and sync state", load: () => import("./status.js") },
  leave: { summary: "make a running agent leave and exit", load: () => import("./leave.js") },
  bench: { summary: "put a pool under load, and measure it", load: () => import("./bench.js"), serves: true },
};

function help(): string {
  const commands = Object.entries(COMMANDS).map(([name, { summary }]) => [`  ${name}`, summary]);
  return `Usage: tsagent <command> [flags]

A Consul client agent, small enough to live inside your application's container.

Commands:
${table([...commands, ["  version", "print the version"]])}

Examples:
  tsagent join consul.internal --service web:8080 --ttl 10s
  tsagent agent -config-dir /consul/config -retry-join consul.internal
  tsagent join --help`;
}

async function dispatch([name = "help", ...rest]: string[]): Promise<number> {
  if (/^(--?)?version$|^-v$/.test(name)) {
    await print(`tsagent ${TSAGENT_VERSION} (reports itself as Consul ${CONSUL_VERSION})`);
    return 0;
  }
  if (/^(--?)?help$|^-h$/.test(name)) {
    if (rest[0] && Object.hasOwn(COMMANDS, rest[0])) return dispatch([rest[0], "--help"]);
    await print(help());
    return 0;
  }
  if (name.startsWith("-")) throw usageError("the command comes before its flags. See tsagent --help");
  if (!Object.hasOwn(COMMANDS, name))
    throw usageError(
      `unknown command "${name}".${didYouMean(name, Object.keys(COMMANDS))} See tsagent --help`,
    );
  const command = COMMANDS[name]!;
  if (command.serves) trapSignals();
  return (await command.load()).run(rest);
}

async function report(error: unknown): Promise<number> {
  if (error instanceof HelpShown) return 0;
  const { asFlag } = await import("./agent-flags.js");
  const isBug = error instanceof Error && !(error instanceof TsagentError);
  writerFor("stderr").write(`tsagent: ${isBug ? error.stack : printable(explain(error, asFlag))}\n`);
  return 1;
}

/** Runs the command in `argv`, which holds only the arguments, and ends the process with its status. */
export async function main(argv: string[]): Promise<void> {
  const status = await dispatch(argv).catch(report);
  await finishOutput();
  process.exit(status);
}
