export type CheckStatus = "passing" | "warning" | "critical";

/** Who asked for a registration. A reload replaces the `config` ones, and the others go to the data directory. */
export type Source = "config" | "api" | "library";

/** Where a node or a service runs, in a cloud's terms. */
export interface Locality {
  region?: string;
  zone?: string;
}

export interface ServiceDefinition {
  name: string;
  /** Defaults to the name. */
  id?: string;
  tags?: string[];
  address?: string;
  port?: number;
  /** In place of `port`. Exactly one is the default. */
  ports?: { name: string; port: number; default?: boolean }[];
  /** A Unix socket that it listens on. */
  socketPath?: string;
  locality?: Locality;
  meta?: Record<string, string>;
  taggedAddresses?: Record<string, { address: string; port: number }>;
  weights?: { passing: number; warning: number };
  enableTagOverride?: boolean;
  token?: string;
  checks?: CheckDefinition[];
}

export interface CheckDefinition {
  /** Defaults to `service:<id>` (`service:<id>:<n>` for several) inside a service, else to the name. */
  id?: string;
  name?: string;
  serviceId?: string;
  notes?: string;
  /** The status before the first result. Defaults to critical. */
  status?: CheckStatus;
  token?: string;
  deregisterCriticalServiceAfterMs?: number;
  successBeforePassing?: number;
  failuresBeforeWarning?: number;
  failuresBeforeCritical?: number;
  outputMaxSize?: number;
  probe: Probe;
}

interface Periodic {
  intervalMs: number;
  timeoutMs?: number;
}

interface TlsChoice {
  tlsSkipVerify?: boolean;
  tlsServerName?: string;
}

/** How a check gets its results. `kind` is the catalog's `Type`. */
export type Probe =
  | { kind: "ttl"; ttlMs: number }
  | ({
      kind: "http";
      url: string;
      method?: string;
      header?: Record<string, string[]>;
      body?: string;
      disableRedirects?: boolean;
    } & Periodic &
      TlsChoice)
  | ({ kind: "tcp"; address: string; useTls?: boolean } & Periodic & TlsChoice)
  | ({ kind: "udp"; address: string } & Periodic)
  | ({ kind: "grpc"; target: string; useTls?: boolean } & Periodic & TlsChoice)
  | ({ kind: "h2ping"; address: string; useTls?: boolean } & Periodic & TlsChoice)
  | ({ kind: "script"; args: string[] } & Periodic)
  | { kind: "alias"; node?: string; service?: string }
  | { kind: "maintenance" };

export interface CheckResult {
  status: CheckStatus;
  output: string;
}

/** A check with its defaults filled in. */
export type NamedCheck = CheckDefinition & { id: string; name: string };

/** A service with its ID filled in. Its checks are kept apart, because they come and go on their own. */
export type NamedService = Omit<ServiceDefinition, "checks"> & { id: string };
