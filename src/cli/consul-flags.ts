// The command line of `consul agent`, and the variables that the official image's entrypoint turns into flags.
import { existsSync } from "node:fs";
import { isIPv4 } from "node:net";
import { join, resolve } from "node:path";
import type { AclOptions } from "../agent/options.js";
import { localAddresses } from "../config/interfaces.js";
import { loadConfig, type Loaded, type Source } from "../config/load.js";
import { TsagentError } from "../runtime/errors.js";
import { readTextFile } from "../runtime/text-file.js";
import {
  AGENT_FLAGS,
  type ConfigFlag,
  declaredFlags,
  keySource,
  sourcesFromFlags,
  tokenFromEnvironment,
} from "./agent-flags.js";
import { type CommandLine, usageError } from "./command-line.js";

const valued = (name: string, key: string, value = "text"): ConfigFlag => ({ name, key, value });
const listed = (name: string, key: string): ConfigFlag => ({ name, key, value: "text", repeatable: true });

const DNS_PORT_HELP = "the DNS port; -1 is off (default: 8600)";

export const CONSUL_FLAGS: ConfigFlag[] = [
  ...AGENT_FLAGS.map((flag) => (flag.name === "dns-port" ? { ...flag, help: DNS_PORT_HELP } : flag)),
  ...declaredFlags("consul"),

  // These are ignored or refused, as their keys are, and help leaves them out.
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
  valued("server-port", "ports.server", "port"),
  valued("segment", "segment"),
  valued("serf-wan-bind", "serf_wan"),
  valued("serf-wan-port", "ports.serf_wan"),
  valued("ui-content-path", "ui_content_path"),
  valued("ui-dir", "ui_dir"),
  listed("join-wan", "start_join_wan"),
  listed("retry-join-wan", "retry_join_wan"),
  listed("primary-gateway", "primary_gateways"),
  listed("serf-wan-allowed-cidrs", "serf_wan_allowed_cidrs"),
];

/** If the official image's entrypoint has run, it has turned these variables into -config-dir, so they are skipped. */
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
  if (found) return [keySource(variable, key, found.address)];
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
      ...(env.CONSUL_DATA_DIR ? [keySource("CONSUL_DATA_DIR", "data_dir", env.CONSUL_DATA_DIR)] : []),
      ...interfaceSetting("CONSUL_BIND_INTERFACE", "bind_addr", env),
      ...interfaceSetting("CONSUL_CLIENT_INTERFACE", "client_addr", env),
    ],
  });
  const settings = await loadConfig(sources, { asConsul: true });
  const { agent: fromEnvironment } = await loadConfig(tokenFromEnvironment(env));
  lendForOwnWork(settings, fromEnvironment.acl);
  return settings;
}

/** Uses CONSUL_HTTP_TOKEN for watches and the agent's own writes. As the default token it would serve any HTTP caller. */
function lendForOwnWork(settings: Loaded, lender: AclOptions | undefined): void {
  const token = lender?.tokens?.default;
  const file = lender?.tokenFiles?.default;
  if (!token) return;
  for (const watch of settings.watches) watch.token ||= token;
  settings.watchTokenFile = file;

  const acl = (settings.agent.acl ??= {});
  if (acl.tokens?.default || acl.login) return;
  for (const kind of ["agent", "registration"] as const) {
    if (acl.tokens?.[kind] || (kind === "agent" && settings.agent.autoConfig)) continue;
    acl.tokens = { ...acl.tokens, [kind]: token };
    if (file) acl.tokenFiles = { ...acl.tokenFiles, [kind]: file };
  }
}
