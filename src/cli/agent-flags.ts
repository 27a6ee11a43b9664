// The flags that describe an agent. Most stand for a config key, and are checked and merged as that key is.
import type { ServiceDefinition } from "../catalog/definitions.js";
import type { Format } from "../config/files.js";
import { DECLARATIONS } from "../config/keys.js";
import { loadConfig, type Loaded, type Source } from "../config/load.js";
import { nest } from "../input/document.js";
import { tokenVariable } from "../input/secrets.js";
import { AGENT_OPTIONS } from "../options/agent.js";
import type { OptionFlag } from "../options/declaration.js";
import { asConfigKey, type SettingNamer } from "../runtime/setting-error.js";
import { type CommandLine, type Flag, type Given, integerOf, usageError } from "./command-line.js";

export interface ConfigFlag extends Flag {
  /** The config key, with dots between its parts. */
  key?: string;
}

const NUMERIC_VALUES = ["port", "count", "bytes"];

/** The flags that the tables of options declare for one scope. */
export function declaredFlags(scope: OptionFlag["scope"]): ConfigFlag[] {
  return DECLARATIONS.flatMap(({ key, flag }) =>
    key && flag && flag.scope === scope ? [configFlag(key, flag)] : [],
  );
}

function configFlag(key: string, { usage, help }: OptionFlag): ConfigFlag {
  const [, name = "", value, ellipsis] = /^(\S+)(?: <(.+)>(\.{3})?)?$/.exec(usage)!;
  return { name, value, repeatable: ellipsis !== undefined, key, help };
}

/** How to reach a pool and be let in: all that a command needs if it serves nothing. */
export const POOL_FLAGS: ConfigFlag[] = [
  ...declaredFlags("pool"),
  { name: "config-file", value: "path", repeatable: true, help: "a Consul config file, JSON or HCL" },
  { name: "config-dir", value: "path", repeatable: true, help: "a directory of them, read in name order" },
  { name: "config-format", value: "json|hcl", help: "read config files as this, whatever their names" },
  {
    name: "hcl",
    value: "hcl",
    repeatable: true,
    help: "config keys as HCL, such as 'verify_outgoing = true'",
  },
];

/** All that a running agent takes. */
export const AGENT_FLAGS: ConfigFlag[] = [...POOL_FLAGS, ...declaredFlags("agent")];

/** Our own commands' name for Consul's --retry-join. */
export const JOIN_FLAG: ConfigFlag = {
  ...configFlag(AGENT_OPTIONS.join.key, AGENT_OPTIONS.join.flag),
  name: "join",
};

/** A setting's flag, or its config key if it has none. */
export const asFlag: SettingNamer = (key) => {
  const flag = AGENT_FLAGS.find((candidate) => candidate.key === key);
  return flag ? `--${flag.name}` : asConfigKey(key);
};

export const SERVICE_FLAGS: Flag[] = [
  { name: "service", value: "name[:port]", repeatable: true, help: "register a service" },
  { name: "service-tag", value: "tag", repeatable: true, help: "give each --service this tag" },
  { name: "service-meta", value: "key=value", repeatable: true, help: "give each --service this metadata" },
  { name: "ttl", value: "duration", help: "each --service needs a heartbeat this often, such as 10s" },
];

export function servicesFromFlags(line: CommandLine): ServiceDefinition[] {
  const ttlMs = line.duration("ttl");
  if (ttlMs !== undefined && ttlMs <= 0) throw usageError("--ttl must be longer than 0s");
  const labels = serviceLabels(line);
  const services = line.list("service").map((text): ServiceDefinition => {
    const [, name, port] = /^([^:\s]+)(?::(\d{1,5}))?$/.exec(text) ?? [];
    if (name === undefined || Number(port) > 65535)
      throw usageError(
        `--service: expected a name and a port, such as web:8080, got ${JSON.stringify(text)}`,
      );
    const checks = ttlMs === undefined ? [] : [{ probe: { kind: "ttl" as const, ttlMs } }];
    return { name, port: Number(port ?? 0), checks, ...labels };
  });
  const stray = ["ttl", "service-tag", "service-meta"].find((flag) => line.last(flag));
  if (stray && services.length === 0) throw usageError(`--${stray} needs a --service to apply to`);
  const repeated = services.find(
    ({ name }, index) => services.findIndex((other) => other.name === name) < index,
  );
  if (repeated)
    throw usageError(`--service ${repeated.name} is given twice. Use a config file to give each its own ID`);
  return services;
}

function serviceLabels(line: CommandLine): Pick<ServiceDefinition, "tags" | "meta"> {
  const tags = [...new Set(line.list("service-tag"))];
  if (tags.some((tag) => tag.trim() === "")) throw usageError("--service-tag is empty");
  const pairs = line.list("service-meta").map((text) => {
    // `consul services register -meta` takes an equals sign, and `-node-meta` a colon. No key may hold either.
    const [, key, value] = /^([^=:]+)[=:](.*)$/s.exec(text) ?? [];
    if (key === undefined) throw usageError("--service-meta: expected a key and a value, such as version=2");
    return [key, value!] as const;
  });
  return { ...(tags.length > 0 && { tags }), ...(pairs.length > 0 && { meta: Object.fromEntries(pairs) }) };
}

function valueOf(flag: ConfigFlag, given: Given): unknown {
  if (!flag.value) return given.value === "true";
  if (NUMERIC_VALUES.includes(flag.value)) return integerOf(given);
  if (flag.value !== "key:value") return flag.repeatable ? [given.value] : given.value;
  const [key = "", ...value] = given.value.split(":");
  return { [key]: value.join(":") };
}

/** A source that sets one key. */
export function keySource(name: string, key: string, value: unknown): Source {
  return { name, keys: nest(key, value) };
}

export function configFormat(line: CommandLine): Format | undefined {
  const format = line.text("config-format") || undefined;
  if (format === undefined || format === "json" || format === "hcl") return format;
  throw usageError("--config-format must be json or hcl");
}

/**
 * In Consul's order: the flags that give lists, the files as they were given, the other flags, and --hcl.
 * `defaults` go beneath the files and the flags that were given.
 */
export function sourcesFromFlags(
  line: CommandLine,
  flags: ConfigFlag[],
  defaults: { files?: Source[]; keys?: Source[] } = {},
): Source[] {
  const lists: Source[] = [];
  const files = [...(defaults.files ?? [])];
  const keys = [...(defaults.keys ?? [])];
  const hcl: Source[] = [];
  for (const given of line.given) {
    const { name, source, value: text } = given;
    const flag = flags.find((candidate) => candidate.name === name);
    if (name === "config-file" || name === "config-dir")
      files.push({ path: text, format: configFormat(line) });
    else if (source === "--hcl") hcl.push({ name: source, text, format: "hcl" });
    // TSAGENT_HCL, unlike --hcl, is overridden by the flags, as every variable is.
    else if (name === "hcl") keys.unshift({ name: source, text, format: "hcl" });
    if (!flag?.key) continue;
    const value = valueOf(flag, given);
    (Array.isArray(value) ? lists : keys).push(keySource(source, flag.key, value));
  }
  return [...lists, ...files, ...keys, ...hcl];
}

/** Consul's variables as a source for the default token. */
export function tokenFromEnvironment(env = process.env): Source[] {
  const variable = tokenVariable(env);
  const flag = POOL_FLAGS.find(({ name }) => name === variable?.name);
  return variable && flag?.key ? [keySource(variable.source, flag.key, variable.value)] : [];
}

/** Reads the files and flags afresh on each call. `join` adds addresses that were given as operands. */
export function settingsFromFlags(line: CommandLine, join: string[] = []): Promise<Loaded> {
  return loadConfig([
    ...tokenFromEnvironment(),
    ...sourcesFromFlags(line, [...AGENT_FLAGS, JOIN_FLAG]),
    keySource("the address to join", "retry_join", join),
  ]);
}
