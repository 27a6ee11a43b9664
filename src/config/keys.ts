// Every key of Consul's configuration, and what we do with it: use it, ignore it, or refuse to start.
import { advertised, ipList, ipsOrSockets, oneIp, peers } from "./addresses.js";
import {
  checkDefinition,
  defaultTenant,
  enterprise,
  serviceDefinition,
  serviceMesh,
} from "../input/definitions.js";
import { parseNetwork } from "../runtime/network.js";
import { SECURITY_KEYS } from "./security.js";
import {
  blocks,
  boolean,
  duration,
  each,
  ignored,
  integer,
  isEmpty,
  list,
  located,
  map,
  object,
  oneOf,
  parsed,
  type Reader,
  refuse,
  text,
  unsupported,
} from "../input/shape.js";
import { readTextFile } from "../runtime/text-file.js";
import { watch } from "./watches.js";

/** Keys for servers, the UI, tuning that we do not need, and things that we always or never do. */
const HARMLESS = `
  acl_default_policy acl_enable_key_list_policy acl_enforce_version_8 acl_master_token acl_replication_token
  autopilot cache config_entries connect default_query_time disable_anonymous_signature disable_host_node_id
  disable_http_unprintable_char_filter disable_update_check enable_acl_replication enable_central_service_config
  enable_debug enable_syslog experiments gossip_wan license_path locality max_query_time peering performance
  primary_datacenter protocol raft_boltdb raft_logstore raft_protocol raft_snapshot_interval
  raft_snapshot_threshold raft_trailing_logs reconnect_timeout_wan rejoin_after_leave reporting
  retry_interval_wan retry_max_wan rpc serf_wan serf_wan_allowed_cidrs server_name server_rejoin_age_max
  session_ttl_min snapshot_agent syslog_facility telemetry tls_prefer_server_cipher_suites ui ui_config
  ui_content_path ui_dir verify_incoming_rpc xds primary_gateways_interval`;

const serverMode = unsupported("server mode is not supported: tsagent is a client agent");
const wanPool = unsupported("the WAN pool is not supported: only servers join it");

const texts = list(text);
const count = integer(0);
const positive = integer(1);
/** A negative port is off. */
const port = integer(undefined, 65535);
const interval: Reader<number> = (value, at) => {
  const ms = duration(value, at);
  return ms < 0 ? refuse(at, "must not be negative") : ms;
};
const onlyIfOff =
  (whenOn: Reader<undefined>): Reader<undefined> =>
  (value, at) =>
    typeof value === "number" && value <= 0 ? undefined : whenOn(value, at);

const logLevelName = oneOf("trace", "debug", "info", "warn", "error", "err");
const logLevel: Reader<"debug" | "info" | "warn" | "error"> = (value, at) => {
  const name = logLevelName(value, at);
  return name === "trace" ? "debug" : name === "err" ? "error" : name;
};

const fileMode: Reader<number | undefined> = (value, at) => {
  const digits = text(value, at);
  if (!/^(0?[0-7]{3})?$/.test(digits)) refuse(at, 'expected octal permissions, such as "0660"');
  return digits ? parseInt(digits, 8) : undefined;
};

const ownerId: Reader<number | undefined> = (value, at) => {
  const digits = text(value, at);
  if (!/^\d{0,10}$/.test(digits)) refuse(at, 'expected a numeric ID, such as "1000"');
  return digits ? Number(digits) : undefined;
};

const userId: Reader<number | undefined> = (value, at) => {
  const name = text(value, at);
  if (/^\d*$/.test(name)) return ownerId(name, at);
  const accounts = located(at, () => readTextFile("/etc/passwd")).split("\n");
  const account = accounts.find((line) => line.startsWith(`${name}:`)) ?? refuse(at, "there is no such user");
  return Number(account.split(":")[2]);
};

const network = parsed((cidr) => {
  parseNetwork(cidr);
  return cidr.includes("/") ? cidr : `${cidr}/${cidr.includes(":") ? 128 : 32}`;
});

const autoConfig = object({
  enabled: unsupported("auto_config is not supported: use auto_encrypt and a token"),
  ...each("intro_token intro_token_file server_addresses dns_sans ip_sans authorization", ignored),
});

export const configKeys = object({
  node_name: text,
  node_id: text,
  node_meta: map(text),
  datacenter: text,
  domain: text,
  data_dir: text,
  pid_file: text,
  tagged_addresses: map(text),

  bind_addr: oneIp,
  serf_lan: oneIp,
  advertise_addr: advertised,
  advertise_addr_wan: oneIp,
  advertise_addr_ipv4: oneIp,
  advertise_addr_ipv6: oneIp,
  advertise_addr_wan_ipv4: oneIp,
  advertise_addr_wan_ipv6: oneIp,
  client_addr: ipList,
  addresses: object({
    http: ipsOrSockets,
    https: ipsOrSockets,
    dns: ipList,
    ...each("grpc grpc_tls", ignored),
  }),
  ports: object({
    http: port,
    https: port,
    dns: port,
    serf_lan: integer(0, 65535),
    ...each(
      "grpc grpc_tls",
      onlyIfOff(unsupported("the gRPC port is for service mesh (xDS), which is not supported")),
    ),
    ...each(
      `server serf_wan proxy_min_port proxy_max_port sidecar_min_port sidecar_max_port expose_min_port
       expose_max_port`,
      ignored,
    ),
  }),
  unix_sockets: object({ mode: fileMode, user: userId, group: ownerId }),

  retry_join: list(peers),
  start_join: list(peers),
  retry_interval: interval,
  retry_max: count,
  reconnect_timeout: interval,
  advertise_reconnect_timeout: interval,
  disable_coordinates: boolean,
  gossip_lan: object({
    gossip_nodes: positive,
    gossip_interval: interval,
    probe_interval: interval,
    probe_timeout: interval,
    suspicion_mult: positive,
    retransmit_mult: positive,
  }),
  leave_on_terminate: boolean,
  skip_leave_on_interrupt: boolean,
  auto_reload_config: boolean,

  service: blocks(serviceDefinition),
  services: blocks(serviceDefinition),
  check: blocks(checkDefinition),
  checks: blocks(checkDefinition),
  watches: blocks(watch),
  enable_script_checks: boolean,
  enable_local_script_checks: boolean,
  enable_agent_tls_for_checks: boolean,
  check_update_interval: interval,
  check_output_max_size: positive,
  discard_check_output: boolean,

  log_level: logLevel,
  log_json: boolean,
  log_file: text,
  log_rotate_bytes: count,
  log_rotate_duration: interval,
  log_rotate_max_files: integer(-1),

  use_streaming_backend: boolean,
  discovery_max_stale: interval,
  http_config: object({
    block_endpoints: texts,
    allow_write_http_from: list(network),
    response_headers: map(text),
    ...each("use_cache max_header_bytes", ignored),
  }),
  limits: object({
    http_max_conns_per_client: count,
    kv_max_value_size: count,
    txn_max_req_len: count,
    rpc_rate: onlyIfOff(
      unsupported("limiting the rate of RPC is not supported: use request_limits on the servers"),
    ),
    ...each(
      `https_handshake_timeout request_limits rpc_client_timeout rpc_handshake_timeout rpc_max_burst
       rpc_max_conns_per_client`,
      ignored,
    ),
  }),

  alt_domain: text,
  recursors: list(peers),
  translate_wan_addrs: boolean,
  dns_config: object({
    allow_stale: boolean,
    max_stale: interval,
    node_ttl: interval,
    service_ttl: map(interval),
    only_passing: boolean,
    enable_truncate: boolean,
    udp_answer_limit: count,
    a_record_limit: count,
    disable_compression: boolean,
    enable_additional_node_meta_txt: boolean,
    recursor_strategy: oneOf("sequential", "random"),
    recursor_timeout: interval,
    soa: object({ refresh: count, retry: count, expire: count, min_ttl: count }),
    use_cache: boolean,
    cache_max_age: interval,
    prefer_namespace: enterprise,
  }),

  ...SECURITY_KEYS,
  ...each(HARMLESS, ignored),
  ...each("server bootstrap bootstrap_expect", serverMode),
  ...each("retry_join_wan start_join_wan", wanPool),
  ...each("audit read_replica non_voting_server segment segments", enterprise),
  partition: defaultTenant,
  primary_gateways: serviceMesh,
  cloud: unsupported("linking to HCP is not supported"),
  auto_config: autoConfig,
  serf_lan_allowed_cidrs: unsupported("limiting gossip to some networks is not supported: use a firewall"),
  disable_remote_exec: (value, at) => unsupported("consul exec is not supported")(isEmpty(value), at),
});

/** The keys that one source, or all of them merged, gave. */
export type Config = ReturnType<typeof configKeys>;
