import type { Cancel } from "../runtime/clock.js";
import type { TlsSettings } from "../rpc/tls/settings.js";

/** An IP and a port (0 picks a free one), or a Unix socket with its permission bits (default 0o600). */
export type HttpListener = ({ host: string; port: number } | { path: string; mode?: number }) & {
  /** Serve HTTPS with `HttpOptions.tls`. */
  secure?: boolean;
};

export interface HttpsSettings extends Pick<
  TlsSettings,
  "caFile" | "caPath" | "certFile" | "keyFile" | "minVersion" | "ciphers"
> {
  /** Require a client certificate that the CA signed. */
  verifyIncoming?: boolean;
}

/** Each closes the connection when it passes. serving/limits.ts has the defaults. */
export interface HttpTimeouts {
  /** For a whole request to arrive. */
  readTimeoutMs?: number;
  readHeaderTimeoutMs?: number;
  /** For the caller to take an answer once it is ready. The wait of a blocking query does not count. */
  writeTimeoutMs?: number;
  /** Between two requests. */
  idleTimeoutMs?: number;
  handshakeTimeoutMs?: number;
}

export interface HttpOptions extends HttpTimeouts {
  /** Default: 127.0.0.1:8500. */
  listeners?: HttpListener[];
  tls?: HttpsSettings;
  /** `http_config.response_headers`: added to every answer. */
  responseHeaders?: Record<string, string>;
  /** `http_config.block_endpoints`: path prefixes that answer 403. */
  blockEndpoints?: string[];
  /** `http_config.allow_write_http_from`: the CIDRs that may use methods other than GET. Default: all. */
  allowWriteFrom?: string[];
  /** `limits.http_max_conns_per_client`. Default: only the cap on all connections. */
  maxConnectionsPerClient?: number;
  /** `limits.kv_max_value_size`, in bytes. Default 512 KiB. */
  kvMaxValueSize?: number;
  /** `limits.txn_max_req_len`, in bytes. Default 512 KiB. */
  txnMaxRequestSize?: number;
  /** `discovery_max_stale`: catalog and health reads that name no consistency may be this stale. */
  discoveryMaxStaleMs?: number;
  /** `acl.default_policy`. It is only reported, in a header: the servers' own setting decides. Default `allow`. */
  defaultAclPolicy?: "allow" | "deny";
  /** `primary_datacenter`, for `agent/self`. Default: our own. */
  primaryDatacenter?: string;
  /** `translate_wan_addrs`: give other datacenters' WAN addresses. */
  translateWanAddresses?: boolean;
}

export type MonitorLevel = "debug" | "info" | "warn" | "error";

/** What the process around the agent does for the HTTP API. */
export interface HttpHooks {
  /** Rereads the configuration, for `agent/reload`. Rejects with the reason, and then nothing has changed. */
  reload?(): Promise<void>;
  /** Leaves and ends the process, for `agent/leave`. Default: `agent.leave()`. */
  leave?(): Promise<void>;
  /** Passes each log line at `level` or above, newline included, to `write`, for `agent/monitor`. */
  subscribeToLog?(wanted: { level: MonitorLevel; json: boolean }, write: (line: string) => void): Cancel;
  /** Where DNS listens, for `agent/self`, such as `udp://127.0.0.1:8600`. */
  dnsAddresses?(): string[];
}

export interface HttpServer {
  /** As clients write them: `http://127.0.0.1:8500`, `https://[::1]:8501`, `unix:///run/consul.sock`. */
  readonly addresses: string[];
  /** Applies all but `listeners` and the time-outs, and rereads the certificate files. A failure changes nothing. */
  reload(options: HttpOptions): Promise<void>;
  close(): Promise<void>;
}
