import type { CheckDefinition, Locality, ServiceDefinition } from "../catalog/definitions.js";
import type { LoginSettings } from "../acl/login/settings.js";
import type { TokenKind, TokenSet } from "../acl/tokens.js";
import type { GossipTimings } from "../gossip/timings.js";
import type { RateLimitOptions } from "../rpc/rate-limit.js";
import type { TlsSettings } from "../rpc/tls/settings.js";
import type { SecretFile } from "../runtime/secrets.js";

export interface AclOptions {
  /** Whether our own HTTP routes are authorised. Tokens go to the servers either way. */
  enabled?: boolean;
  tokens?: TokenSet;
  /** Where some of `tokens` came from. Each is read again when it changes. */
  tokenFiles?: Partial<Record<TokenKind, SecretFile<string>>>;
  /** How long an authorisation is cached. Default 30 s. */
  tokenTtlMs?: number;
  /** What holds while no server answers. Default `extend-cache`. */
  downPolicy?: "extend-cache" | "deny" | "allow";
  /** Keep tokens that were set through the API in the data directory. */
  persistTokens?: boolean;
  login?: LoginSettings;
}

/** Getting the agent token, the gossip key and a certificate from the servers, for a JWT. */
export interface AutoConfigOptions {
  /** The JWT. It wins over the file. */
  introToken?: string;
  introTokenFile?: string;
  /** IPs or DNS names, each with an optional RPC port. Default: the hosts of `join`. */
  serverAddresses?: string[];
  /** For the addresses that have none. Default 8300. */
  serverPort?: number;
  dnsSans?: string[];
  ipSans?: string[];
}

/** The agent core's settings. options/agent.ts gives each its config key, flag and name in the library. */
export interface AgentOptions extends RateLimitOptions {
  /** Default: the host name. */
  node?: string;
  nodeId?: string;
  /** Default `dc1`. */
  datacenter?: string;
  /** Default `consul`. */
  domain?: string;
  nodeMeta?: Record<string, string>;
  taggedAddresses?: Record<string, string>;
  locality?: Locality;
  dataDir?: string;

  /** The IP that gossip listens on. Default: every interface. */
  bind?: string;
  /** The gossip port, UDP and TCP. Default 8301; 0 picks a free one. */
  port?: number;
  /** `ip` or `ip:port` at which other members reach us. */
  advertise?: string;
  advertiseWan?: string;
  /** IPs or DNS names, each with an optional port, and `provider=` or `exec=` strings. */
  join?: string[];
  /** The port of the addresses that a `provider=` or `exec=` entry finds. Default 8301. */
  lookupPort?: number;
  /** The text of the bundle that `provider=aws` needs. */
  awsSource?: string;
  /** The longest wait between join attempts. Default 5 s. */
  retryIntervalMs?: number;
  /** Give up after this many failed attempts at the first join. Default 0: never. */
  retryMax?: number;
  gossip?: Partial<GossipTimings>;
  /** When we forget failed members. Default 72 h. */
  reconnectTimeoutMs?: number;
  /** When we ask others to forget us after we fail. Default 15 min. */
  advertiseReconnectTimeoutMs?: number;
  disableCoordinates?: boolean;
  /** Neither ask for lifelines nor hold any, so that only probes find a crash. */
  disableLifelines?: boolean;
  /** The networks that other members may be in. Default: any. */
  allowedCidrs?: string[];

  /** Base64 gossip keys, the primary first. */
  encrypt?: string[];
  /** Where some of `encrypt` came from. It is read again when it changes. */
  encryptFile?: SecretFile<string[]>;
  encryptVerifyIncoming?: boolean;
  encryptVerifyOutgoing?: boolean;
  disableKeyringFile?: boolean;
  tls?: TlsSettings;
  acl?: AclOptions;
  autoConfig?: AutoConfigOptions;

  /** Where script checks may come from: nowhere (the default), all but HTTP, or anywhere. */
  scriptChecks?: "off" | "local" | "all";
  /** Let checks that use TLS present our certificate and trust our CA. */
  agentTlsForChecks?: boolean;
  /** The name that those checks accept in a certificate, besides their host's. Default: the node's. */
  checkServerName?: string;
  /** How long a change of output alone is held back. Default 5 min; 0 sends it at once. */
  checkUpdateIntervalMs?: number;
  checkOutputMaxSize?: number;
  discardCheckOutput?: boolean;
  /** The least time between two comparisons with the catalog. Default 60 s. */
  syncIntervalMs?: number;
  /** Follow services over a stream where the servers offer one. Default true. */
  useStreamingBackend?: boolean;
  services?: ServiceDefinition[];
  checks?: CheckDefinition[];
}
