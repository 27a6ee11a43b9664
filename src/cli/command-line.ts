import { Command, CommanderError, Option } from "commander";
import { didYouMean } from "../input/suggest.js";
import { parseDuration } from "../codec/duration.js";
import { isJoinString } from "../cloud/join-string.js";
import { parseGoBoolean } from "../codec/go-boolean.js";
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

export function truthOf(text: string, source: string): boolean {
  const truth = parseGoBoolean(text);
  if (truth === undefined) throw usageError(`${source}: expected true or false`);
  return truth;
}

/** Thrown once help or the version has been printed. */
export class HelpShown extends Error {}

/** A command that throws where commander would print an error or exit. */
export function newCommand(name: string): Command {
  return new Command(name).exitOverride().configureOutput({ outputError: () => {} });
}

export function parseCommandLine(spec: CommandSpec, argv: string[], env = process.env): CommandLine {
  const typed: Given[] = [];
  const command = newCommand(`tsagent ${spec.name}`)
    .description(spec.description)
    .passThroughOptions(spec.wrapsCommand ?? false)
    .addHelpText("after", () => helpFooter(spec));
  if (spec.operands) command.arguments(spec.operands);
  const words = argv.map((word) => inCommanderSpelling(word, spec.flags));
  for (const flag of spec.flags) {
    addFlag(command, flag, (value) => {
      // A variable that expanded to nothing would otherwise swallow the next flag, and its value with it.
      if (/^--([a-z]|$)/.test(value) && words.includes(value)) throw needsValue(flag);
      typed.push({ name: flag.name, value, source: `--${flag.name}` });
    });
  }
  try {
    command.parse(words, { from: "user" });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    refuseTypographicDash(command.args);
    throw reworded(error, spec);
  }
  // What follows `--`, or a wrapped command's name, is not ours to respell.
  const tailLength = spec.wrapsCommand ? command.args.length : wordsAfterDashes(argv);
  const head = command.args.slice(0, command.args.length - tailLength);
  const operands = [...head, ...argv.slice(argv.length - tailLength)];
  refuseTypographicDash(spec.wrapsCommand ? operands.slice(0, 1) : head);
  const untyped = spec.flags.filter(({ name }) => !typed.some((given) => given.name === name));
  const inherited =
    spec.readsEnvironment === false ? [] : untyped.flatMap((flag) => fromEnvironment(flag, env));
  return new CommandLine([...inherited, ...typed], operands);
}

/** Commander keeps only each flag's final value. Consul's merging needs every use, in order. */
function addFlag(command: Command, flag: Flag, onUse: (value: string) => void): void {
  const { name, value, help, repeatable } = flag;
  const usage = value ? `--${name} <${value}>` : `--${name}`;
  command.addOption(new Option(usage, `${help}${repeatable ? " (repeatable)" : ""}`).hideHelp(!help));
  command.on(`option:${name}`, (text = "true") => onUse(text));
  if (value) return;
  command.addOption(new Option(`--no-${name}`).hideHelp());
  command.on(`option:no-${name}`, () => onUse("false"));
}

/** Go's flags, and so Consul's, take one dash or two, and a switch may be given as `-name=false`. */
function inCommanderSpelling(word: string, flags: Flag[]): string {
  const [, name, attached] = /^--?([a-z][^=]*)(?:=(.*))?$/s.exec(word) ?? [];
  if (name === undefined) return word;
  if (name === "h") return "--help";
  if (attached === undefined) return `--${name}`;
  const isSwitch = flags.some((flag) => flag.name === name && !flag.value);
  const truth = isSwitch ? parseGoBoolean(attached) : undefined;
  if (truth === undefined) return `--${name}=${attached}`;
  return truth ? `--${name}` : `--no-${name}`;
}

/** Commander's own messages would quote what follows an unknown flag, which may be a secret. */
function reworded({ code, exitCode, message }: CommanderError, spec: CommandSpec): Error {
  if (exitCode === 0) return new HelpShown();
  const seeHelp = `See tsagent ${spec.name} --help`;
  const name = /'--?([^\s=']*)/.exec(message)?.[1] ?? "";
  const flag = spec.flags.find((known) => known.name === name);
  if (code === "commander.optionMissingArgument") return needsValue(flag!);
  if (code !== "commander.unknownOption")
    return usageError(`${message.replace(/^error: |\.$/g, "")}. ${seeHelp}`);
  if (flag) return usageError(`--${name}: expected true or false`);
  if (/^-|^$/.test(name)) return usageError("a flag is one or two dashes and then its name");
  const names = spec.flags.map((known) => `--${known.name}`);
  return usageError(`unknown flag --${name}.${didYouMean(name, names)} ${seeHelp}`);
}

function wordsAfterDashes(argv: string[]): number {
  return argv.includes("--") ? argv.length - argv.indexOf("--") - 1 : 0;
}

/** A flag pasted from a web page would pass for an operand. */
function refuseTypographicDash(operands: string[]): void {
  if (operands.some((operand) => /^[\u2010-\u2015]/.test(operand)))
    throw usageError('a flag starts with a typographic dash. Type "-"');
}

function needsValue({ name, value }: Flag): TsagentError {
  return usageError(`--${name} needs a value: --${name} <${value}>`);
}

function fromEnvironment({ name, value, repeatable }: Flag, env: NodeJS.ProcessEnv): Given[] {
  const source = `TSAGENT_${name.toUpperCase().replaceAll("-", "_")}`;
  const text = env[source]?.trim();
  if (!text) return [];
  if (!value) return [{ name, source, value: String(truthOf(text, source)) }];
  const hasOwnCommas = value === "hcl" || (value === "address" && isJoinString(text));
  const values = repeatable && !hasOwnCommas ? text.split(",").map((item) => item.trim()) : [text];
  return values.filter(Boolean).map((item) => ({ name, source, value: item }));
}

function helpFooter({ examples, readsEnvironment }: CommandSpec): string {
  const variables =
    "\nA flag that is not given is read from its variable, such as TSAGENT_DATA_DIR for\n" +
    "--data-dir. Commas separate the values of a repeatable one.\n";
  return `${readsEnvironment === false ? "" : variables}\nExamples:\n${examples.map((line) => `  ${line}`).join("\n")}`;
}
