/** A Go duration such as "10s" or "1m30s", or a number of milliseconds. */
export type Duration = string | number;

/** The secret itself, or the file that holds it, which is read again when it changes. */
export type Secret = string | { file: string };

/** pino's loggers fit, and so does `console`. */
export interface Logger {
  debug(fields: Record<string, unknown>, message: string): void;
  info(fields: Record<string, unknown>, message: string): void;
  warn(fields: Record<string, unknown>, message: string): void;
  error(fields: Record<string, unknown>, message: string): void;
}

export interface AgentOptions {
  /**
   * Members of the pool: IPs or DNS names, each with an optional port. The agent keeps trying them.
   * An entry may also find them: `provider=aws tag_key=K tag_value=V`, or `exec=COMMAND`.
   */
  join?: string | readonly string[];
  /** For `provider=aws`: what `import { aws } from "tsagent/aws"` gives. */
  aws?: { readonly source: string };
  /** The node's name, which must be unique in the pool. Default: the host name. */
  node?: string;
  /** A UUID. Default: the data directory's, or else one derived from the datacenter and the name. */
  nodeId?: string;
  nodeMeta?: Record<string, string>;
  /** Further addresses of the node, each under a name such as `wan_ipv6`. */
  taggedAddresses?: Record<string, string>;
  /** Default `dc1`. */
  datacenter?: string;
  /** Default `consul`. */
  domain?: string;
  /** Keeps the node ID, gossip keys, known servers, registrations and TTL results across restarts. */
  dataDir?: string;

  /** The IP that gossip listens on. Default: every interface. */
  bind?: string;
  /** The gossip port, UDP and TCP. Default 8301; 0 picks a free one. */
  port?: number;
  /** `ip` or `ip:port` at which other members reach this one. */
  advertise?: string;
  /** The IP at which other datacenters reach this node. */
  advertiseWan?: string;
  /** The longest wait between attempts to join. Default 5 s. */
  retryInterval?: Duration;
  /** Stop, with a `problem`, after this many failed attempts at the first join. Default 0: never. */
  retryMax?: number;
  /** How soon this node forgets a member that has failed. Default 72 h. */
  reconnectTimeout?: Duration;
  /** How soon the servers should forget this node after it fails. Default 15 min. */
  advertiseReconnectTimeout?: Duration;
  /** Keep no network coordinate, by which Consul sorts nodes by distance. */
  disableCoordinates?: boolean;
  /** Leaves it to Consul's probes to find that this process has crashed, which takes seconds. Default false. */
  disableLifelines?: boolean;
  /** Accept other members only from these networks, such as `10.0.0.0/8`. Default: from any. */
  allowedCidrs?: readonly string[];
  /** Consul's `gossip_lan`. Set it only to match a pool that does. */
  gossipLan?: {
    probeInterval?: Duration;
    probeTimeout?: Duration;
    gossipInterval?: Duration;
    gossipNodes?: number;
    retransmitMult?: number;
    suspicionMult?: number;
  };

  /** The pool's gossip key in base64, or several with the primary first. */
  encrypt?: Secret | readonly string[];
  encryptVerifyIncoming?: boolean;
  encryptVerifyOutgoing?: boolean;
  /** Keep the gossip keys out of the data directory. */
  disableKeyringFile?: boolean;
  tls?: TlsOptions;
  acl?: AclOptions;
  /** Get the agent token, the gossip key and a certificate from the servers, for a JWT. It needs a CA in `tls`. */
  autoConfig?: AutoConfigOptions;

  /** Allow checks that run a command. They are never accepted through the HTTP API. */
  enableLocalScriptChecks?: boolean;
  /** Let checks that use TLS present the agent's certificate and trust its CA. */
  enableAgentTlsForChecks?: boolean;
  /** How long a change in a check's output alone is held back. Default 5 min. */
  checkUpdateInterval?: Duration;
  /** The most bytes of a check's output to keep. Default 4096. */
  checkOutputMaxSize?: number;
  /** Keep no output of checks. */
  discardCheckOutput?: boolean;
  /** Follow services over a stream where the servers offer one. Default true. */
  useStreamingBackend?: boolean;

  /** Serve Consul's HTTP API. `true` is 127.0.0.1:8500. */
  http?: boolean | HttpOptions;
  /** Serve Consul's DNS interface. `true` is 127.0.0.1:8600. */
  dns?: boolean | DnsOptions;

  /** Run on the calling thread and not in a worker. It takes less memory, and stalls when the application does. */
  inline?: boolean;
  /** Without one, nothing is logged. */
  logger?: Logger;
  /** Default `info`. */
  logLevel?: "debug" | "info" | "warn" | "error";
}

/** Paths of PEM files. */
export interface CertificateFiles {
  caFile?: string;
  /** A directory of CA certificates. */
  caPath?: string;
  certFile?: string;
  keyFile?: string;
  minVersion?: "TLSv1.2" | "TLSv1.3";
}

/** TLS towards the servers. Once it is given, the agent never speaks plaintext to them. */
export interface TlsOptions extends CertificateFiles {
  /** Default true. With `false`, a server that does not offer TLS is called in plaintext. */
  verifyOutgoing?: boolean;
  /** Default true. Require the name `server.<datacenter>.<domain>`. */
  verifyServerHostname?: boolean;
  /** Get the client certificate from the servers, and renew it. */
  autoEncrypt?: boolean | { dnsSans?: readonly string[]; ipSans?: readonly string[] };
}

export interface Tokens {
  /** For whatever has no token of its own. Default: `CONSUL_HTTP_TOKEN_FILE`, or else `CONSUL_HTTP_TOKEN`. */
  default?: Secret;
  /** For the node's own entry, and for removals. */
  agent?: Secret;
  /** For services and checks that have no token of their own. */
  registration?: Secret;
  /** Admits its holder to the HTTP API's agent routes while no server answers. */
  recovery?: Secret;
  /** For the lookups behind DNS answers. */
  dns?: Secret;
}

export interface LoginOptions {
  /** The name of the auth method. */
  method: string;
  /** Holds the JWT, and is read afresh for each login. */
  bearerFile: string;
  /** The servers' HTTPS API, for when their RPC port wants a certificate that `tls.autoEncrypt` has yet to get. */
  address?: string;
}

export interface AutoConfigOptions {
  /** Holds the JWT, and is read afresh each time that it is needed. */
  introTokenFile?: string;
  /** The JWT itself, in place of the file. */
  introToken?: string;
  /** IPs or DNS names, each with an optional RPC port (8300). Default: the hosts of `join`. */
  serverAddresses?: string | readonly string[];
  /** Further names for the certificate. */
  dnsSans?: readonly string[];
  ipSans?: readonly string[];
}

export interface AclOptions {
  tokens?: Tokens;
  /** Get the default token by logging in, renew it before it expires, and log out after leaving. */
  login?: LoginOptions;
  /** Authorise callers of the HTTP API. Tokens go to the servers either way. */
  enabled?: boolean;
  /** How long such an authorisation is cached. Default 30 s. */
  tokenTtl?: Duration;
  /** What holds for those callers while no server answers. Default `extend-cache`. */
  downPolicy?: "extend-cache" | "deny" | "allow";
  /** Keep tokens that were set through the HTTP API in the data directory. */
  enableTokenPersistence?: boolean;
}

export interface HttpOptions {
  /** Default 127.0.0.1. */
  host?: string;
  /** Default 8500; 0 picks a free one. */
  port?: number;
  /** A Unix socket, in place of `host` and `port`. */
  path?: string;
  /** Serve HTTPS. `verifyIncoming` requires a client certificate. */
  tls?: CertificateFiles & { verifyIncoming?: boolean };
}

export interface DnsOptions {
  /** Default 127.0.0.1. */
  host?: string;
  /** Default 8600; 0 picks a free one. */
  port?: number;
  /** Where names outside Consul's domain are asked. */
  recursors?: readonly string[];
  /** Leave out instances that have a warning. */
  onlyPassing?: boolean;
}

export interface ReloadOptions {
  /** Each token that is given replaces the one of its kind. */
  tokens?: Tokens;
  /** Replaces the node's metadata. */
  nodeMeta?: Record<string, string>;
}

export interface WaitOptions {
  /** Ends the wait with the code ABORTED. */
  signal?: AbortSignal;
}

export interface RequestOptions extends WaitOptions {
  /** Default: the agent's. */
  datacenter?: string;
  /** Default: the agent's default token. */
  token?: string;
}
