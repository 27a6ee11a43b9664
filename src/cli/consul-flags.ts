// The command line of `consul agent`, and the variables that the official image's entrypoint turns into flags.
import { existsSync } from "node:fs";
import { isIPv4 } from "node:net";
import { join, resolve } from "node:path";
import { localAddresses } from "../config/interfaces.js";
import { loadConfig, type Loaded, type Source } from "../config/load.js";
import { TsagentError } from "../runtime/errors.js";
import { readTextFile } from "../runtime/text-file.js";
import {
  AGENT_FLAGS,
  type ConfigFlag,
  JOIN_FLAG,
  setting,
  sourcesFromFlags,
  tokenFromEnvironment,
} from "./agent-flags.js";
import { type CommandLine, usageError } from "./command-line.js";

const valued = (name: string, key: string, value = "text"): ConfigFlag => ({ name, key, value });
const listed = (name: string, key: string): ConfigFlag => ({ name, key, value: "text", repeatable: true });

const DNS_PORT_HELP = "the DNS port; -1 is off (default: 8600)";

/** Help leaves out those that are ignored or refused, as their keys are. */
export const CONSUL_FLAGS: ConfigFlag[] = [
  { ...JOIN_FLAG, name: "retry-join" },
  { ...JOIN_FLAG, key: "start_join", help: "the same as --retry-join" },
  ...AGENT_FLAGS.map((flag) => (flag.name === "dns-port" ? { ...flag, help: DNS_PORT_HELP } : flag)),
  {
    ...valued("advertise-wan", "advertise_addr_wan", "ip"),
    help: "this node's address for other datacenters",
  },
  { ...valued("serf-lan-bind", "serf_lan", "ip"), help: "where gossip listens, in place of --bind" },
  { ...valued("alt-domain", "alt_domain", "name"), help: "a second DNS domain" },
  {
    ...listed("allow-write-http-from", "http_config.allow_write_http_from"),
    value: "cidr",
    help: "allow HTTP writes only from here",
  },
  {
    ...valued("check_output_max_size", "check_output_max_size", "bytes"),
    help: "the most check output to keep (default: 4096)",
  },
  {
    name: "enable-script-checks",
    key: "enable_script_checks",
    help: "allow script checks, also from the HTTP API",
  },
  { name: "disable-keyring-file", key: "disable_keyring_file", help: "do not store gossip keys" },
  { name: "auto-reload-config", key: "auto_reload_config", help: "reload when a config or TLS file changes" },
  { ...valued("log-file", "log_file", "path"), help: "also log to files named after this" },
  { ...valued("log-rotate-bytes", "log_rotate_bytes", "bytes"), help: "start a new log file at this size" },
  {
    ...valued("log-rotate-duration", "log_rotate_duration", "duration"),
    help: "or at this age (default: 24h)",
  },
  {
    ...valued("log-rotate-max-files", "log_rotate_max_files", "count"),
    help: "old log files to keep (default: all)",
  },

  { name: "dev" },
  { name: "server", key: "server" },
  { name: "bootstrap", key: "bootstrap" },
  { name: "non-voting-server", key: "non_voting_server" },
  { name: "read-replica", key: "read_replica" },
  { name: "disable-host-node-id", key: "disable_host_node_id" },
  { name: "rejoin", key: "rejoin_after_leave" },
  { name: "syslog", key: "enable_syslog" },
  { name: "ui", key: "ui" },
  valued("bootstrap-expect", "bootstrap_expect", "count"),
  valued("default-query-time", "default_query_time"),
  valued("max-query-time", "max_query_time"),
  valued("grpc-port", "ports.grpc", "port"),
  valued("grpc-tls-port", "ports.grpc_tls", "port"),
  valued("protocol", "protocol"),
  valued("raft-protocol", "raft_protocol"),
  valued("retry-interval-wan", "retry_interval_wan"),
  valued("retry-max-wan", "retry_max_wan"),
  valued("server-port", "ports.server"),
  valued("segment", "segment"),
  valued("serf-wan-bind", "serf_wan"),
  valued("serf-wan-port", "ports.serf_wan"),
  valued("ui-content-path", "ui_content_path"),
  valued("ui-dir", "ui_dir"),
  listed("join-wan", "start_join_wan"),
  listed("retry-join-wan", "retry_join_wan"),
  listed("primary-gateway", "primary_gateways"),
  listed("serf-lan-allowed-cidrs", "serf_lan_allowed_cidrs"),
  listed("serf-wan-allowed-cidrs", "serf_wan_allowed_cidrs"),
];

/** The entrypoint itself may have run before us, and then these are among the flags already. */
function imageFiles(line: CommandLine, env: NodeJS.ProcessEnv): Source[] {
  const { CONSUL_CONFIG_DIR: folder, CONSUL_LOCAL_CONFIG: text } = env;
  const given = line.list("config-dir").map((path) => resolve(path));
  const holdsLocalConfig = (path: string): boolean =>
    existsSync(join(path, "local.json")) && readTextFile(join(path, "local.json")).trim() === text?.trim();
  const sources: Source[] = [];
  if (folder && !given.includes(resolve(folder))) sources.push({ path: folder });
  if (text && ![...given, ...(folder ? [folder] : [])].some(holdsLocalConfig))
    sources.push({ name: "CONSUL_LOCAL_CONFIG", text, format: "json" });
  return sources;
}

function interfaceSetting(variable: string, key: string, env: NodeJS.ProcessEnv): Source[] {
  const wanted = env[variable];
  if (!wanted) return [];
  const usable = localAddresses().filter(({ address }) => isIPv4(address));
  const found = usable.find(({ name }) => name === wanted);
  if (found) return [setting(variable, key, found.address)];
  const names = [...new Set(usable.map(({ name }) => name))].join(", ");
  throw usageError(
    `${variable}: no interface named ${JSON.stringify(wanted)} has an IPv4 address. These do: ${names}`,
  );
}

export async function settingsFromConsulFlags(line: CommandLine, env = process.env): Promise<Loaded> {
  if (line.isOn("dev"))
    throw new TsagentError("UNSUPPORTED", "--dev: server mode is not supported: tsagent is a client agent");
  const sources = sourcesFromFlags(line, CONSUL_FLAGS, {
    files: imageFiles(line, env),
    keys: [
      ...(env.CONSUL_DATA_DIR ? [setting("CONSUL_DATA_DIR", "data_dir", env.CONSUL_DATA_DIR)] : []),
      ...interfaceSetting("CONSUL_BIND_INTERFACE", "bind_addr", env),
      ...interfaceSetting("CONSUL_CLIENT_INTERFACE", "client_addr", env),
    ],
  });
  const settings = await loadConfig(sources, { asConsul: true });
  const { agent: fromEnvironment } = await loadConfig(tokenFromEnvironment("default", env));
  lendForOwnWork(settings, fromEnvironment.acl?.tokens?.default);
  return settings;
}

/** Consul's agent never lends CONSUL_HTTP_TOKEN to anonymous callers, as it would a default token. */
function lendForOwnWork({ agent, watches }: Loaded, token: string | undefined): void {
  if (!token) return;
  for (const watch of watches) watch.token ||= token;
  const tokens = agent.acl?.tokens ?? {};
  if (!tokens.default) agent.acl = { ...agent.acl, tokens: { agent: token, registration: token, ...tokens } };
}
