import type { Duration, WaitOptions } from "./options.js";

export type CheckStatus = "passing" | "warning" | "critical";

export interface ServiceDefinition {
  name: string;
  /** Unique on this node. Default: the name. */
  id?: string;
  port?: number;
  /** In place of `port`, with exactly one default. Servers before Consul 1.22 list only that one. */
  ports?: readonly { name: string; port: number; default?: boolean }[];
  /** A Unix socket that it listens on. Servers keep it from Consul 1.10 on. */
  socketPath?: string;
  /** Servers keep it from Consul 1.16 on. */
  locality?: { region?: string; zone?: string };
  /** Default: the node's. */
  address?: string;
  tags?: readonly string[];
  meta?: Record<string, string>;
  taggedAddresses?: Record<string, { address: string; port: number }>;
  weights?: { passing?: number; warning?: number };
  enableTagOverride?: boolean;
  token?: string;
  /** A service with no check passes while the agent lives. */
  check?: CheckDefinition;
  checks?: readonly CheckDefinition[];
}

/** Consul's check keys in camel case. Give one of `ttl`, `run`, `http`, `tcp`, `udp`, `grpc`, `h2ping`, `args`, or an alias. */
export interface CheckDefinition {
  /** Default: `service:<id>` in a service (`service:<id>:<n>` if it has several checks), or else the name. */
  id?: string;
  name?: string;
  notes?: string;
  token?: string;
  /** The status before the first result. Default `critical`. */
  status?: CheckStatus;
  deregisterCriticalServiceAfter?: Duration;
  outputMaxSize?: number;

  /** The check turns critical unless it gets a heartbeat this often. */
  ttl?: Duration;
  /**
   * Called every `interval` on the application's thread. A string becomes the output, `{ status, output }` sets both,
   * and an HTTP response is judged by its status code. A throw, a timeout, `false`, an `Error`, `{ ok: false }` or
   * an unknown `status` is critical. Anything else passes.
   */
  run?: (signal: AbortSignal) => unknown;

  interval?: Duration;
  timeout?: Duration;
  successBeforePassing?: number;
  failuresBeforeWarning?: number;
  failuresBeforeCritical?: number;

  /** A URL. */
  http?: string;
  method?: string;
  header?: Record<string, readonly string[]>;
  body?: string;
  disableRedirects?: boolean;
  /** `host:port`, like `udp`, `grpc` and `h2ping`. */
  tcp?: string;
  tcpUseTls?: boolean;
  udp?: string;
  grpc?: string;
  grpcUseTls?: boolean;
  h2ping?: string;
  h2pingUseTls?: boolean;
  tlsServerName?: string;
  tlsSkipVerify?: boolean;
  /** A command. It needs `enableLocalScriptChecks`. */
  args?: readonly string[];
  aliasNode?: string;
  aliasService?: string;
}

/** A registered check. The first three methods are the heartbeats of a TTL check, and do not wait for the servers. */
export interface Check {
  readonly id: string;
  pass(output?: string): Promise<void>;
  warn(output?: string): Promise<void>;
  fail(output?: string): Promise<void>;
  /** Resolves once the servers hold the current state, or the removal. Rejects if they refuse it. */
  synced(options?: WaitOptions): Promise<void>;
  deregister(): Promise<void>;
}

/** A registered service. A heartbeat goes to each of its TTL checks. */
export interface Service extends Check {
  readonly name: string;
  /** Takes the service out of healthy results, whatever its checks say. */
  enableMaintenance(reason?: string): Promise<void>;
  disableMaintenance(): Promise<void>;
}
