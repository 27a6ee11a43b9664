// The TLS, ACL and gossip encryption keys, in Consul's old spellings and its new ones.
import type { AclOptions } from "../agent/options.js";
import type { HttpsSettings } from "../http/options.js";
import type { TlsSettings } from "../rpc/tls/settings.js";
import { defined, merge } from "../input/document.js";
import { gossipKey, keyFile, token, tokenFile } from "../input/secrets.js";
import {
  boolean,
  deferred,
  duration,
  each,
  type Fields,
  ignored,
  list,
  object,
  oneOf,
  type Reader,
  text,
  unsupported,
} from "../input/shape.js";

const tlsVersionName = oneOf(
  "TLS_AUTO",
  "TLSv1_0",
  "TLSv1_1",
  "TLSv1_2",
  "TLSv1_3",
  "tls10",
  "tls11",
  "tls12",
  "tls13",
);
/** A minimum below 1.2 is raised to it. Every Consul speaks 1.2. */
const tlsVersion: Reader<"TLSv1.2" | "TLSv1.3"> = (value, at) =>
  tlsVersionName(value, at).endsWith("3") ? "TLSv1.3" : "TLSv1.2";

/** These stand at the top level in the old spelling, and in the `tls` block in the new. */
const TLS_KEYS = {
  ca_file: text,
  ca_path: text,
  cert_file: text,
  key_file: text,
  tls_min_version: tlsVersion,
  tls_cipher_suites: unsupported(
    'choosing cipher suites is not supported: set tls_min_version to "TLSv1_3" instead',
  ),
  verify_incoming: boolean,
  verify_outgoing: boolean,
};
const rpcTls = object({ ...TLS_KEYS, verify_server_hostname: boolean });

const downPolicyName = oneOf("extend-cache", "async-cache", "deny", "allow");
const downPolicy: Reader<AclOptions["downPolicy"]> = (value, at) => {
  const name = downPolicyName(value, at);
  return name === "async-cache" ? "extend-cache" : name;
};

const tokenKinds = <T>(reader: Reader<T>) => ({
  default: reader,
  agent: reader,
  agent_recovery: reader,
  config_file_service_registration: reader,
});

export const SECURITY_KEYS = {
  encrypt: gossipKey,
  encrypt_verify_incoming: boolean,
  encrypt_verify_outgoing: boolean,
  disable_keyring_file: boolean,

  tls: object({ defaults: rpcTls, internal_rpc: rpcTls, https: object(TLS_KEYS), grpc: ignored }),
  auto_encrypt: object({ tls: boolean, dns_san: list(text), ip_san: list(text), allow_tls: ignored }),
  ...TLS_KEYS,
  verify_incoming_https: boolean,
  verify_server_hostname: boolean,

  acl: object({
    enabled: boolean,
    token_ttl: duration,
    down_policy: downPolicy,
    enable_token_persistence: boolean,
    tokens: object(
      {
        ...tokenKinds(token),
        ...each("initial_management master replication managed_service_provider", ignored),
        dns: unsupported("a token for DNS alone is not supported: DNS uses acl.tokens.default"),
      },
      { agent_master: "agent_recovery" },
    ),
    // The servers judge every request, by their own values of these.
    ...each(
      "default_policy policy_ttl role_ttl disabled_ttl enable_key_list_policy enable_token_replication",
      ignored,
    ),
  }),
  acl_datacenter: text,
  acl_token: token,
  acl_agent_token: token,
  acl_agent_master_token: token,
  acl_ttl: duration,
  acl_down_policy: downPolicy,

  tsagent: object({
    encrypt_keys: list(gossipKey),
    encrypt_file: deferred((path, at) => (path ? keyFile(path, at).value : [])),
    token_files: object(tokenKinds((path, at) => (path === "" ? undefined : tokenFile(path, at).value))),
  }),
};

export type Security = Fields<typeof SECURITY_KEYS>;

/** Moves one source's old spellings and token files to the new keys, so that a later source always wins. */
export function modernised<Source extends Security>(source: Source): Source {
  const { ca_file, ca_path, cert_file, key_file, tls_min_version, verify_incoming, verify_outgoing } = source;
  const fromOld: Security = {
    tls: {
      defaults: { ca_file, ca_path, cert_file, key_file, tls_min_version, verify_incoming, verify_outgoing },
      internal_rpc: { verify_server_hostname: source.verify_server_hostname },
      https: { verify_incoming: source.verify_incoming_https },
    },
    acl: {
      // Naming the datacenter was how ACLs were turned on.
      enabled: source.acl_datacenter ? true : undefined,
      token_ttl: source.acl_ttl,
      down_policy: source.acl_down_policy,
      tokens: {
        default: source.acl_token,
        agent: source.acl_agent_token,
        agent_recovery: source.acl_agent_master_token,
      },
    },
  };
  const fromFiles: Security = { acl: { tokens: source.tsagent?.token_files } };
  return merge(merge(fromOld, fromFiles) as Source, source);
}

function commonTls(keys: Fields<typeof TLS_KEYS>): HttpsSettings {
  return {
    caFile: keys.ca_file || undefined,
    caPath: keys.ca_path || undefined,
    certFile: keys.cert_file || undefined,
    keyFile: keys.key_file || undefined,
    minVersion: keys.tls_min_version,
  };
}

export function serverTls(config: Security): TlsSettings | undefined {
  const { tls = {}, auto_encrypt: auto } = config;
  const keys = merge(tls.defaults ?? {}, tls.internal_rpc ?? {});
  const settings = defined({
    ...commonTls(keys),
    verifyOutgoing: keys.verify_outgoing,
    verifyServerHostname: keys.verify_server_hostname,
    autoEncrypt: auto?.tls ? defined({ dnsSans: auto.dns_san, ipSans: auto.ip_san }) : undefined,
  });
  return Object.keys(settings).length > 0 ? settings : undefined;
}

export function httpsTls({ tls = {} }: Security): HttpsSettings {
  const keys = merge(tls.defaults ?? {}, tls.https ?? {});
  return defined({ ...commonTls(keys), verifyIncoming: keys.verify_incoming });
}

export function aclOptions({ acl = {} }: Security): AclOptions {
  const { tokens = {} } = acl;
  return defined({
    enabled: acl.enabled,
    tokenTtlMs: acl.token_ttl,
    downPolicy: acl.down_policy,
    persistTokens: acl.enable_token_persistence,
    tokens: defined({
      default: tokens.default || undefined,
      agent: tokens.agent || undefined,
      recovery: tokens.agent_recovery || undefined,
      registration: tokens.config_file_service_registration || undefined,
    }),
  });
}

/** The primary first. */
export function gossipKeys({ encrypt = "", tsagent = {} }: Security): string[] | undefined {
  const keys = [encrypt, ...(tsagent.encrypt_file?.() ?? []), ...(tsagent.encrypt_keys ?? [])].filter(
    Boolean,
  );
  return keys.length > 0 ? [...new Set(keys)] : undefined;
}
