import { CommanderError } from "commander";
import { didYouMean } from "../input/suggest.js";
import { TsagentError } from "../runtime/errors.js";
import { explain } from "../runtime/setting-error.js";
import { CONSUL_VERSION, TSAGENT_VERSION } from "../runtime/version.js";
import { HelpShown, newCommand, usageError } from "./command-line.js";
import { printable } from "./log-format.js";
import { print } from "./output.js";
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

const VERSION = `tsagent ${TSAGENT_VERSION} (reports itself as Consul ${CONSUL_VERSION})`;
const EXAMPLES = `
Examples:
  tsagent join consul.internal --service web:8080 --ttl 10s
  tsagent agent -config-dir /consul/config -retry-join consul.internal
  tsagent join --help`;

/** Each command declares and parses its own flags, so that only the one in use is loaded. */
async function dispatch(argv: string[]): Promise<number> {
  let status = 0;
  const program = newCommand("tsagent")
    .usage("<command> [flags]")
    .description("A Consul client agent, small enough to live inside your application's container.")
    .version(VERSION, "-v, --version", "print the version")
    .enablePositionalOptions()
    .addHelpText("after", EXAMPLES);
  for (const [name, { summary, load, serves }] of Object.entries(COMMANDS)) {
    const command = program.command(name).summary(summary).helpOption(false);
    command.allowUnknownOption().allowExcessArguments();
    command.action(async () => {
      if (serves) trapSignals();
      status = await (await load()).run(argv.slice(argv.indexOf(name) + 1));
    });
  }
  program
    .command("version")
    .summary("print the version")
    .allowUnknownOption()
    .allowExcessArguments()
    .action(() => print(VERSION));
  program
    .command("help [command]")
    .summary("show a command's flags")
    .action(async (name?: string) => void (await dispatch(name ? [name, "--help"] : ["--help"])));
  // Consul's spellings.
  const [first = "--help", ...rest] = argv;
  const words = [first.replace(/^-(help|version)$/, "--$1"), ...rest];
  await program.parseAsync(words, { from: "user" }).catch((error: unknown) => {
    throw error instanceof CommanderError ? reworded(error, first) : error;
  });
  return status;
}

function reworded({ code, exitCode }: CommanderError, first: string): Error {
  if (exitCode === 0) return new HelpShown();
  // Commander would quote the flag with its value, which may be a secret.
  if (first.startsWith("-")) return usageError("the command comes before its flags. See tsagent --help");
  if (code !== "commander.unknownCommand")
    return usageError(`${first} takes no more arguments. See tsagent --help`);
  return usageError(
    `unknown command "${first}".${didYouMean(first, Object.keys(COMMANDS))} See tsagent --help`,
  );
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
