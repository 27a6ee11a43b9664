// The flags that describe an agent. Most stand for a config key, and are checked and merged as that key is.
import type { ServiceDefinition } from "../catalog/definitions.js";
import type { Format } from "../config/files.js";
import { loadConfig, type Loaded, type Source } from "../config/load.js";
import type { SettingNamer } from "../runtime/setting-error.js";
import { type CommandLine, type Flag, type Given, integerOf, usageError } from "./command-line.js";

export interface ConfigFlag extends Flag {
  /** The config key, with dots between its parts. */
  key?: string;
}

const NUMERIC_VALUES = ["port", "count", "bytes"];

/** How to reach a pool and be let in: all that a command needs if it serves nothing. */
export const POOL_FLAGS: ConfigFlag[] = [
  { name: "node", value: "name", key: "node_name", help: "this node's name (default: the host name)" },
  {
    name: "node-id",
    value: "uuid",
    key: "node_id",
    help: "this node's ID (default: stored, or derived from the name)",
  },
  { name: "datacenter", value: "name", key: "datacenter", help: "the pool's datacenter (default: dc1)" },
  { name: "domain", value: "name", key: "domain", help: "Consul's DNS domain (default: consul)" },
  { name: "bind", value: "ip", key: "bind_addr", help: "where gossip listens (default: every interface)" },
  { name: "advertise", value: "ip[:port]", key: "advertise_addr", help: "where other members reach us" },
  {
    name: "serf-lan-port",
    value: "port",
    key: "ports.serf_lan",
    help: "the gossip port; 0 picks one (default: 8301)",
  },
  { name: "encrypt", value: "key", key: "encrypt", help: "the pool's gossip key" },
  {
    name: "encrypt-file",
    value: "path",
    key: "tsagent.encrypt_file",
    help: "a file of gossip keys, the primary first",
  },
  { name: "token", value: "secret", key: "acl.tokens.default", help: "the default ACL token" },
  {
    name: "token-file",
    value: "path",
    key: "tsagent.token_files.default",
    help: "a file that holds that token",
  },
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
export const AGENT_FLAGS: ConfigFlag[] = [
  ...POOL_FLAGS,
  {
    name: "node-meta",
    value: "key:value",
    key: "node_meta",
    repeatable: true,
    help: "metadata for this node",
  },
  { name: "data-dir", value: "path", key: "data_dir", help: "keep identity, keys and registrations here" },
  { name: "client", value: "ip", key: "client_addr", help: "where HTTP and DNS listen (default: 127.0.0.1)" },
  {
    name: "http-port",
    value: "port",
    key: "ports.http",
    help: "the HTTP API's port; -1 is off (default: 8500)",
  },
  { name: "https-port", value: "port", key: "ports.https", help: "serve the API over HTTPS on this port" },
  { name: "dns-port", value: "port", key: "ports.dns", help: "serve DNS on this port, usually 8600" },
  {
    name: "recursor",
    value: "address",
    key: "recursors",
    repeatable: true,
    help: "a DNS server for other names",
  },
  {
    name: "retry-interval",
    value: "duration",
    key: "retry_interval",
    help: "the longest wait between joins (default: 5s)",
  },
  {
    name: "retry-max",
    value: "count",
    key: "retry_max",
    help: "exit after this many failed joins (default: never)",
  },
  {
    name: "enable-local-script-checks",
    key: "enable_local_script_checks",
    help: "allow script checks in config files",
  },
  { name: "log-level", value: "level", key: "log_level", help: "debug, info, warn or error (default: info)" },
  { name: "log-json", key: "log_json", help: "log one JSON object a line" },
  { name: "pid-file", value: "path", key: "pid_file", help: "write our process ID here" },
];

/** A setting's flag, or its config key if it has none. */
export const asFlag: SettingNamer = (key) => {
  const flag = AGENT_FLAGS.find((candidate) => candidate.key === key);
  return flag ? `--${flag.name}` : key;
};

export const JOIN_FLAG: ConfigFlag = {
  name: "join",
  value: "address",
  key: "retry_join",
  repeatable: true,
  help: "a member of the pool: an IP or DNS name, with an optional port",
};

export const SERVICE_FLAGS: Flag[] = [
  { name: "service", value: "name[:port]", repeatable: true, help: "register a service" },
  { name: "ttl", value: "duration", help: "each --service needs a heartbeat this often, such as 10s" },
];

export function servicesFromFlags(line: CommandLine): ServiceDefinition[] {
  const ttlMs = line.duration("ttl");
  if (ttlMs !== undefined && ttlMs <= 0) throw usageError("--ttl must be longer than 0s");
  const services = line.list("service").map((text): ServiceDefinition => {
    const [, name, port] = /^([^:\s]+)(?::(\d{1,5}))?$/.exec(text) ?? [];
    if (name === undefined || Number(port) > 65535)
      throw usageError(
        `--service: expected a name and a port, such as web:8080, got ${JSON.stringify(text)}`,
      );
    const checks = ttlMs === undefined ? [] : [{ probe: { kind: "ttl" as const, ttlMs } }];
    return { name, port: Number(port ?? 0), checks };
  });
  if (ttlMs !== undefined && services.length === 0) throw usageError("--ttl needs a --service to apply to");
  const repeated = services.find(
    ({ name }, index) => services.findIndex((other) => other.name === name) < index,
  );
  if (repeated)
    throw usageError(`--service ${repeated.name} is given twice. Use a config file to give each its own ID`);
  return services;
}

function valueOf(flag: ConfigFlag, given: Given): unknown {
  if (!flag.value) return given.value === "true";
  if (NUMERIC_VALUES.includes(flag.value)) return integerOf(given);
  if (flag.value !== "key:value") return flag.repeatable ? [given.value] : given.value;
  const [key = "", ...value] = given.value.split(":");
  return { [key]: value.join(":") };
}

/** A source that sets one key. */
export function setting(name: string, key: string, value: unknown): Source {
  return { name, keys: key.split(".").reduceRight((inner, part) => ({ [part]: inner }), value) as object };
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
    // Its variable, like any other, yields to the flags.
    else if (name === "hcl") keys.unshift({ name: source, text, format: "hcl" });
    if (!flag?.key) continue;
    const value = valueOf(flag, given);
    (Array.isArray(value) ? lists : keys).push(setting(source, flag.key, value));
  }
  return [...lists, ...files, ...keys, ...hcl];
}

/** Consul's variables as a source for one kind of token. As in Consul, the file wins. */
export function tokenFromEnvironment(kind: string, env = process.env): Source[] {
  const { CONSUL_HTTP_TOKEN: token, CONSUL_HTTP_TOKEN_FILE: path } = env;
  if (path) return [setting("CONSUL_HTTP_TOKEN_FILE", `tsagent.token_files.${kind}`, path)];
  return token ? [setting("CONSUL_HTTP_TOKEN", `acl.tokens.${kind}`, token)] : [];
}

/** Reads the files and flags afresh on each call. `join` adds addresses that were given as operands. */
export function settingsFromFlags(line: CommandLine, join: string[] = []): Promise<Loaded> {
  return loadConfig([
    ...tokenFromEnvironment("default"),
    ...sourcesFromFlags(line, [...AGENT_FLAGS, JOIN_FLAG]),
    setting("the address to join", "retry_join", join),
  ]);
}
