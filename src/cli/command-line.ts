import { Command, CommanderError, Option } from "commander";
import { didYouMean } from "../input/suggest.js";
import { parseDuration } from "../codec/duration.js";
import { messageOf, TsagentError } from "../runtime/errors.js";

export interface Flag {
  name: string;
  /** What help calls its value. A flag without one is a switch. */
  value?: string;
  /** Without help it is accepted and not listed. */
  help?: string;
  repeatable?: boolean;
}

export interface CommandSpec {
  name: string;
  description: string;
  /** Commander's notation, such as `<address...>`. */
  operands?: string;
  /** Whether the operands are another program's command line, so that the first of them ends our flags. */
  wrapsCommand?: boolean;
  flags: Flag[];
  examples: string[];
  /** Whether a flag that is not given is read from its TSAGENT_* variable. Default true. */
  readsEnvironment?: boolean;
}

/** One use of a flag. `source` is the flag or variable, for messages. A switch's value is "true" or "false". */
export interface Given {
  name: string;
  value: string;
  source: string;
}

export class CommandLine {
  constructor(
    /** Variables first, then flags in the order in which they were typed. */
    readonly given: Given[],
    readonly operands: string[],
  ) {}

  last(name: string): Given | undefined {
    return this.given.findLast((given) => given.name === name);
  }

  text(name: string): string | undefined {
    return this.last(name)?.value;
  }

  list(name: string): string[] {
    return this.given.filter((given) => given.name === name).map((given) => given.value);
  }

  isOn(name: string): boolean {
    return this.text(name) === "true";
  }

  integer(name: string): number | undefined {
    const given = this.last(name);
    return given && integerOf(given);
  }

  /** Milliseconds. */
  duration(name: string): number | undefined {
    const given = this.last(name);
    try {
      return given && parseDuration(given.value);
    } catch (error) {
      throw usageError(`${given!.source}: ${messageOf(error)}`);
    }
  }
}

export function usageError(message: string): TsagentError {
  return new TsagentError("INVALID_ARGUMENT", message);
}

export function integerOf({ value, source }: Given): number {
  if (/^-?\d{1,15}$/.test(value)) return Number(value);
  throw usageError(`${source}: expected a whole number, got ${JSON.stringify(value)}`);
}

/** Go's spellings. */
export function truthOf(text: string, source: string): boolean {
  if (/^(1|t|true)$/i.test(text)) return true;
  if (/^(0|f|false)$/i.test(text)) return false;
  throw usageError(`${source}: expected true or false`);
}

/** Thrown once help has been printed. */
export class HelpShown extends Error {}

/** Reads flags with one dash or two, as Consul does. No error quotes what follows an unknown flag. */
export function parseCommandLine(spec: CommandSpec, argv: string[], env = process.env): CommandLine {
  const typed: Given[] = [];
  const command = new Command(`tsagent ${spec.name}`)
    .description(spec.description)
    .exitOverride()
    .configureOutput({ outputError: () => {} })
    .addHelpText("after", () => helpFooter(spec));
  if (spec.operands) command.arguments(spec.operands);
  for (const { name, value, help, repeatable } of spec.flags) {
    const usage = value ? `--${name} <${value}>` : `--${name}`;
    const keep = (text = "true"): void => void typed.push({ name, value: text, source: `--${name}` });
    command.addOption(new Option(usage, `${help}${repeatable ? " (repeatable)" : ""}`).hideHelp(!help));
    command.on(`option:${name}`, keep);
    if (!value)
      command.addOption(new Option(`--no-${name}`).hideHelp()).on(`option:no-${name}`, () => keep("false"));
  }
  try {
    command.parse(withTwoDashes(spec, argv), { from: "user" });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode === 0) throw new HelpShown();
    throw usageError(`${error.message.replace(/^error: |\.$/g, "")}. See tsagent ${spec.name} --help`);
  }
  const untyped = spec.flags.filter(({ name }) => !typed.some((given) => given.name === name));
  const inherited =
    spec.readsEnvironment === false ? [] : untyped.flatMap((flag) => fromEnvironment(flag, env));
  return new CommandLine([...inherited, ...typed], command.args);
}

function withTwoDashes({ name: commandName, flags, wrapsCommand }: CommandSpec, argv: string[]): string[] {
  const result: string[] = [];
  for (let index = 0; index < argv.length; index++) {
    const argument = argv[index]!;
    const [, name, attached] = /^--?([^-=][^=]*)(?:=(.*))?$/s.exec(argument) ?? [];
    if (argument === "--") return [...result, ...argv.slice(index)];
    if (name === undefined) {
      if (argument.startsWith("-")) throw usageError("a flag is one or two dashes and then its name");
      if (/^[\u2010-\u2015]/.test(argument))
        throw usageError('a flag starts with a typographic dash. Type "-"');
      if (wrapsCommand) return [...result, "--", ...argv.slice(index)];
      result.push(argument);
      continue;
    }
    if (name === "h" || name === "help") return ["--help"];
    const flag = flags.find((candidate) => candidate.name === name);
    if (!flag) {
      const typed = name.split(/\s/)[0]!;
      const fix = didYouMean(
        typed,
        flags.map((known) => `--${known.name}`),
      );
      throw usageError(`unknown flag --${typed}.${fix} See tsagent ${commandName} --help`);
    }
    if (!flag.value) {
      result.push(attached === undefined || truthOf(attached, `--${name}`) ? `--${name}` : `--no-${name}`);
      continue;
    }
    const value = attached ?? argv[++index];
    // A variable that expanded to nothing would otherwise swallow the next flag, and its value with it.
    if (value === undefined || (attached === undefined && /^--?[a-z]/.test(value)))
      throw usageError(`--${name} needs a value: --${name} <${flag.value}>`);
    result.push(`--${name}=${value}`);
  }
  return result;
}

function fromEnvironment({ name, value, repeatable }: Flag, env: NodeJS.ProcessEnv): Given[] {
  const source = `TSAGENT_${name.toUpperCase().replaceAll("-", "_")}`;
  const text = env[source]?.trim();
  if (!text) return [];
  if (!value) return [{ name, source, value: String(truthOf(text, source)) }];
  // HCL has commas of its own.
  const values = repeatable && value !== "hcl" ? text.split(",").map((item) => item.trim()) : [text];
  return values.filter(Boolean).map((item) => ({ name, source, value: item }));
}

function helpFooter({ examples, readsEnvironment }: CommandSpec): string {
  const variables =
    "\nA flag that is not given is read from its variable, such as TSAGENT_DATA_DIR for\n" +
    "--data-dir. Commas separate the values of a repeatable one.\n";
  return `${readsEnvironment === false ? "" : variables}\nExamples:\n${examples.map((line) => `  ${line}`).join("\n")}`;
}
