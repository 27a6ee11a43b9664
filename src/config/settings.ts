// From the merged keys to the options of the agent and of each front end.
import type { AgentOptions } from "../agent/options.js";
import type { DnsOptions } from "../dns/options.js";
import type { HttpListener, HttpOptions, MonitorLevel } from "../http/options.js";
import { formatEndpoint, parseHostPort } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";
import { resolveAll } from "./addresses.js";
import { defined } from "../input/document.js";
import type { Config } from "./keys.js";
import { aclOptions, gossipKeys, httpsTls, serverTls } from "./security.js";
import type { Watch } from "./watches.js";

export interface LogFileSettings {
  path: string;
  rotateBytes?: number;
  rotateMs?: number;
  /** Old files to keep: 0 is all, and -1 none. */
  maxFiles?: number;
}

export interface LogSettings {
  level: MonitorLevel;
  json: boolean;
  file?: LogFileSettings;
}

export interface HostSettings {
  agent: AgentOptions;
  /** Absent when nothing is to listen. */
  http?: HttpOptions;
  dns?: DnsOptions;
  watches: Watch[];
  log: LogSettings;
  pidFile?: string;
  socketOwner?: { uid: number; gid: number };
  /** Whether each signal leaves the pool. If not, the node is left to be found failed. */
  leaveOn: { SIGTERM: boolean; SIGINT: boolean };
  autoReload: boolean;
}

const DEFAULT_CLIENT = "127.0.0.1";

/** `asConsul` keeps Consul's defaults where ours differ, for a command line that was written for it. */
export async function toSettings(config: Config, asConsul: boolean): Promise<HostSettings> {
  const given = await config.client_addr?.();
  const clientIps = given?.length ? given : [DEFAULT_CLIENT];
  const { http = 8500, https = -1, dns = asConsul ? 8600 : -1 } = config.ports ?? {};
  // To Consul, port 0 is off. To us it is any free port.
  const ifOn = (port: number): number | undefined =>
    port > 0 || (port === 0 && !asConsul) ? port : undefined;
  const { user = -1, group = -1 } = config.unix_sockets ?? {};
  return {
    agent: await agentOptions(config, asConsul),
    http: await httpOptions(config, clientIps, { http: ifOn(http), https: ifOn(https) }),
    dns: await dnsOptions(config, clientIps, ifOn(dns)),
    watches: config.watches ?? [],
    log: logSettings(config),
    pidFile: config.pid_file || undefined,
    socketOwner: user >= 0 || group >= 0 ? { uid: user, gid: group } : undefined,
    leaveOn: { SIGTERM: config.leave_on_terminate ?? true, SIGINT: !config.skip_leave_on_interrupt },
    autoReload: config.auto_reload_config ?? false,
  };
}

async function agentOptions(config: Config, asConsul: boolean): Promise<AgentOptions> {
  const { gossip_lan: gossip = {}, ports = {} } = config;
  const join = await resolveAll([...(config.start_join ?? []), ...(config.retry_join ?? [])]);
  const localScripts = config.enable_local_script_checks ? "local" : "off";
  return defined({
    node: config.node_name?.trim() || undefined,
    nodeId: config.node_id?.trim() || undefined,
    datacenter: config.datacenter?.trim().toLowerCase() || undefined,
    domain: config.domain?.trim().toLowerCase().replace(/\.$/, "") || undefined,
    nodeMeta: config.node_meta,
    taggedAddresses: await taggedAddresses(config),
    dataDir: config.data_dir || undefined,
    bind: (await config.serf_lan?.()) ?? (await config.bind_addr?.()),
    port: ports.serf_lan,
    advertise: await config.advertise_addr?.(),
    advertiseWan: await config.advertise_addr_wan?.(),
    // Consul expects a peer whose port is not given on the port that it uses itself.
    join: [...new Set(join.map((address) => withPort(address, asConsul ? ports.serf_lan : undefined)))],
    retryIntervalMs: config.retry_interval || undefined,
    retryMax: config.retry_max,
    gossip: defined({
      probeIntervalMs: gossip.probe_interval || undefined,
      probeTimeoutMs: gossip.probe_timeout || undefined,
      gossipIntervalMs: gossip.gossip_interval || undefined,
      gossipNodes: gossip.gossip_nodes,
      retransmitMult: gossip.retransmit_mult,
      suspicionMult: gossip.suspicion_mult,
    }),
    reconnectTimeoutMs: config.reconnect_timeout || undefined,
    advertiseReconnectTimeoutMs: config.advertise_reconnect_timeout || undefined,
    disableCoordinates: config.disable_coordinates,
    encrypt: gossipKeys(config),
    encryptVerifyIncoming: config.encrypt_verify_incoming,
    encryptVerifyOutgoing: config.encrypt_verify_outgoing,
    disableKeyringFile: config.disable_keyring_file,
    tls: serverTls(config),
    acl: aclOptions(config),
    scriptChecks: config.enable_script_checks ? "all" : localScripts,
    agentTlsForChecks: config.enable_agent_tls_for_checks,
    checkUpdateIntervalMs: config.check_update_interval,
    checkOutputMaxSize: config.check_output_max_size,
    discardCheckOutput: config.discard_check_output,
    useStreamingBackend: config.use_streaming_backend,
    services: config.services ?? [],
    checks: config.checks ?? [],
  });
}

function withPort(address: string, defaultPort: number | undefined): string {
  const { host, port } = parseHostPort(address);
  return port === undefined && defaultPort ? formatEndpoint({ host, port: defaultPort }) : address;
}

async function taggedAddresses(config: Config): Promise<Record<string, string> | undefined> {
  const addresses = defined({
    lan_ipv4: await config.advertise_addr_ipv4?.(),
    lan_ipv6: await config.advertise_addr_ipv6?.(),
    wan_ipv4: await config.advertise_addr_wan_ipv4?.(),
    wan_ipv6: await config.advertise_addr_wan_ipv6?.(),
  }) as Record<string, string>;
  return Object.keys(addresses).length > 0
    ? { ...config.tagged_addresses, ...addresses }
    : config.tagged_addresses;
}

async function httpOptions(
  config: Config,
  clientIps: string[],
  ports: { http?: number; https?: number },
): Promise<HttpOptions | undefined> {
  const listeners: HttpListener[] = [];
  for (const scheme of ["http", "https"] as const) {
    const port = ports[scheme];
    if (port === undefined) continue;
    const own = await config.addresses?.[scheme]?.();
    for (const address of own?.length ? own : clientIps.map((host) => ({ host }))) {
      const where =
        "path" in address ? { ...address, mode: config.unix_sockets?.mode } : { ...address, port };
      listeners.push(defined({ ...where, secure: scheme === "https" || undefined }) as HttpListener);
    }
  }
  if (listeners.length === 0) return undefined;
  const tls = ports.https === undefined ? undefined : httpsTls(config);
  if (tls && !(tls.certFile && tls.keyFile))
    throw new TsagentError("INVALID_CONFIG", "ports.https is on, and needs cert_file and key_file");
  const { http_config: http = {}, limits = {} } = config;
  return defined({
    listeners,
    tls,
    responseHeaders: http.response_headers,
    blockEndpoints: http.block_endpoints,
    allowWriteFrom: http.allow_write_http_from?.length ? http.allow_write_http_from : undefined,
    maxConnectionsPerClient: limits.http_max_conns_per_client || undefined,
    kvMaxValueSize: limits.kv_max_value_size || undefined,
    txnMaxRequestSize: limits.txn_max_req_len || undefined,
    discoveryMaxStaleMs: config.discovery_max_stale || undefined,
    translateWanAddresses: config.translate_wan_addrs,
  });
}

async function dnsOptions(
  config: Config,
  clientIps: string[],
  port?: number,
): Promise<DnsOptions | undefined> {
  if (port === undefined) return undefined;
  const own = await config.addresses?.dns?.();
  const { dns_config: dns = {} } = config;
  const { min_ttl: minTtl, ...soa } = dns.soa ?? {};
  return defined({
    listen: (own?.length ? own : clientIps).map((host) => ({ host, port })),
    altDomain: config.alt_domain || undefined,
    recursors: await resolveAll(config.recursors),
    recursorStrategy: dns.recursor_strategy,
    recursorTimeoutMs: dns.recursor_timeout || undefined,
    allowStale: dns.allow_stale,
    maxStaleMs: dns.max_stale,
    nodeTtlMs: dns.node_ttl,
    serviceTtlMs: dns.service_ttl,
    onlyPassing: dns.only_passing,
    enableTruncate: dns.enable_truncate,
    udpAnswerLimit: dns.udp_answer_limit,
    aRecordLimit: dns.a_record_limit,
    disableCompression: dns.disable_compression,
    nodeMetaTxt: dns.enable_additional_node_meta_txt,
    soa: defined({ ...soa, minTtl }),
    useCache: dns.use_cache,
    cacheMaxAgeMs: dns.cache_max_age,
    translateWanAddresses: config.translate_wan_addrs,
  });
}

function logSettings(config: Config): LogSettings {
  const file = {
    path: config.log_file ?? "",
    rotateBytes: config.log_rotate_bytes,
    rotateMs: config.log_rotate_duration,
    maxFiles: config.log_rotate_max_files,
  };
  return {
    level: config.log_level ?? "info",
    json: config.log_json ?? false,
    file: file.path ? file : undefined,
  };
}
