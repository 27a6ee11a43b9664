// Every key of Consul's configuration. The tables of options declare those that we use. The rest are here: old
// spellings, keys that we ignore, and keys for which we refuse to start.
import { defaultTenant, enterprise, serviceMesh } from "../input/definitions.js";
import { mergeSettings, nest, valueAt } from "../input/document.js";
import {
  type At,
  boolean,
  ignored,
  integer,
  object,
  type Reader,
  text,
  unsupported,
} from "../input/shape.js";
import { AGENT_OPTIONS } from "../options/agent.js";
import type { Declaration } from "../options/declaration.js";
import { DNS_OPTIONS, HTTP_OPTIONS } from "../options/listeners.js";
import { HOST_OPTIONS } from "./host-options.js";
import { overridable, throwIfFault } from "./overridable.js";
import { CONFIG_TYPES, type ConfigType } from "./value-types.js";

/** What one source, or all of them merged, gave. It is nested as the keys are. */
export type Config = Record<string, unknown>;

/** By key, with dots between its parts. */
type Readers = Record<string, Reader<unknown>>;

export const DECLARATIONS: Declaration<ConfigType>[] = [
  AGENT_OPTIONS,
  HTTP_OPTIONS,
  DNS_OPTIONS,
  HOST_OPTIONS,
].flatMap((table) => Object.values(table));

/** Keys for servers, the UI, tuning that we do not need, and things that we always or never do. */
const HARMLESS = `
  acl_enable_key_list_policy acl_enforce_version_8 acl_master_token acl_replication_token
  autopilot cache config_entries connect default_query_time disable_anonymous_signature disable_host_node_id
  disable_http_unprintable_char_filter disable_update_check enable_acl_replication enable_central_service_config
  enable_debug enable_syslog experiments gossip_wan license_path max_query_time peering performance
  protocol raft_boltdb raft_logstore raft_protocol raft_snapshot_interval
  raft_snapshot_threshold raft_trailing_logs reconnect_timeout_wan rejoin_after_leave reporting
  retry_interval_wan retry_max_wan rpc serf_wan serf_wan_allowed_cidrs server_rejoin_age_max
  session_ttl_min snapshot_agent syslog_facility telemetry tls_prefer_server_cipher_suites ui ui_config
  ui_content_path ui_dir verify_incoming_rpc xds primary_gateways_interval

  acl.policy_ttl acl.role_ttl acl.disabled_ttl acl.enable_key_list_policy
  acl.enable_token_replication acl.tokens.initial_management acl.tokens.master acl.tokens.replication
  acl.tokens.managed_service_provider addresses.grpc addresses.grpc_tls
  auto_config.authorization auto_encrypt.allow_tls http_config.use_cache http_config.max_header_bytes
  limits.request_limits limits.rpc_client_timeout limits.rpc_handshake_timeout
  limits.rpc_max_conns_per_client ports.serf_wan ports.proxy_min_port
  ports.proxy_max_port ports.sidecar_min_port ports.sidecar_max_port ports.expose_min_port ports.expose_max_port
  tls.grpc tls.defaults.use_auto_cert tls.https.use_auto_cert tls.internal_rpc.use_auto_cert
  acl.msp_disable_bootstrap dns_config.prefer_namespace read_replica non_voting_server cloud
  retry_join_wan start_join_wan audit.sink audit.rpc_enabled`;

/** Consul reads these, and then puts its own values in their place. */
const INTERNAL = `
  ae_interval build_date check_deregister_interval_min check_reap_interval consul license_poll_base_time
  license_poll_max_time license_update_base_time license_update_max_time revision segment_limit segment_name_limit
  sync_coordinate_interval_min sync_coordinate_rate_target version version_metadata version_prerelease`;

/** Harmless keys of the releases after 1.16. */
const HARMLESS_SINCE = `
  default_intention_policy disable_kv_key_validation enable_xds_load_balancing global_registry
  raft_prevote_disabled token_dirs limits.http_max_request_body_size limits.rpc_max_header_bytes`;

/** The same reader for each of several keys, which are separated by white space. */
function each(keys: string, reader: Reader<unknown>): Readers {
  const names = keys.trim().split(/\s+/);
  return Object.fromEntries(names.map((key) => [key, reader]));
}

/** A key that asks for what we lack, where nothing else depends on that. It is listed only if it ends up on. */
function ignoredIf(isOn: (value: unknown, at: At) => boolean): Reader<undefined> {
  return (value, at) => (isOn(value, at) ? ignored(value, at) : void at.ignored?.delete(at.path));
}

const REFUSED: Readers = {
  ...each(
    "server bootstrap bootstrap_expect",
    unsupported("server mode is not supported: tsagent is a client agent"),
  ),
  ...each("audit.enabled segment segments", enterprise),
  partition: defaultTenant,
  primary_gateways: serviceMesh,
};

/** Other spellings, each with the key that it stands for. Of two for one key, the later wins. */
const OTHER_SPELLINGS = {
  service: "services",
  check: "checks",
  ca_file: "tls.defaults.ca_file",
  ca_path: "tls.defaults.ca_path",
  cert_file: "tls.defaults.cert_file",
  key_file: "tls.defaults.key_file",
  tls_min_version: "tls.defaults.tls_min_version",
  tls_cipher_suites: "tls.defaults.tls_cipher_suites",
  verify_incoming: "tls.defaults.verify_incoming",
  verify_outgoing: "tls.defaults.verify_outgoing",
  verify_server_hostname: "tls.internal_rpc.verify_server_hostname",
  verify_incoming_https: "tls.https.verify_incoming",
  acl_token: "acl.tokens.default",
  acl_agent_token: "acl.tokens.agent",
  acl_agent_master_token: "acl.tokens.agent_recovery",
  "acl.tokens.agent_master": "acl.tokens.agent_recovery",
  acl_ttl: "acl.token_ttl",
  acl_down_policy: "acl.down_policy",
  acl_default_policy: "acl.default_policy",
};

/** The key that holds for every protocol, if `key` is one protocol's TLS setting. Otherwise `key` itself. */
export function defaultsKey(key: string): string {
  return key.replace(/^tls\.(internal_rpc|https)\./, "tls.defaults.");
}

function allReaders(): Readers {
  const readers: Readers = {
    ...each(HARMLESS + INTERNAL + HARMLESS_SINCE, ignored),
    // The gRPC ports serve only the mesh, and a service that is part of it is refused.
    ...each(
      "ports.grpc ports.grpc_tls",
      ignoredIf((port, at) => integer()(port, at) > 0),
    ),
    disable_remote_exec: ignoredIf((value, at) => !boolean(value, at)),
    // They have no meaning: a client accepts no RPC, and its API calls nobody.
    ...each("tls.internal_rpc.verify_incoming tls.https.verify_outgoing", boolean),
    acl_datacenter: text,
  };
  for (const [key, read] of Object.entries(REFUSED)) {
    // Unlike undefined, false replaces an earlier source's fault.
    readers[key] = overridable((value, at) => read(value, at) ?? false);
  }
  for (const { key, type } of DECLARATIONS) {
    if (!key) continue;
    readers[key] = overridable(CONFIG_TYPES[type].read);
    readers[defaultsKey(key)] = readers[key];
  }
  for (const [other, key] of Object.entries(OTHER_SPELLINGS)) readers[other] = readers[key]!;
  return readers;
}

/** One reader for a block, from the readers of the keys at any depth inside it. */
function blockOf(readers: Readers): Reader<Config> {
  const shape: Readers = {};
  const inner: Record<string, Readers> = {};
  for (const [key, reader] of Object.entries(readers)) {
    const [first, ...rest] = key.split(".") as [string, ...string[]];
    if (rest.length === 0) shape[first] = reader;
    else (inner[first] ??= {})[rest.join(".")] = reader;
  }
  for (const [name, keys] of Object.entries(inner)) shape[name] = blockOf(keys);
  return object(shape);
}

const READERS = allReaders();

export const configKeys = blockOf(READERS);

/** Throws for a bad or unsupported value that no later source has replaced. */
export function refuseFaults(merged: Config): void {
  for (const key of Object.keys(READERS)) {
    if (!Object.hasOwn(OTHER_SPELLINGS, key)) throwIfFault(valueAt(merged, key));
  }
}

/** Rewrites one source so that each setting has one key. A later source then wins, however each spelt it. */
export function normalised(source: Config): Config {
  // Naming the datacenter was how ACLs were turned on.
  let implied: Config = source.acl_datacenter ? { acl: { enabled: true } } : {};
  for (const [other, key] of Object.entries(OTHER_SPELLINGS))
    implied = mergeSettings(implied, nest(key, valueAt(source, other)));
  let config = mergeSettings(implied, source);
  // A token that is given outright cancels an earlier source's file for it.
  for (const [kind, token] of Object.entries(valueAt(config, "acl.tokens") ?? {})) {
    if (token !== undefined)
      config = mergeSettings(
        config,
        nest(`tsagent.token_files.${kind}`, () => undefined),
      );
  }
  return config;
}
