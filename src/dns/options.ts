import type { Endpoint } from "../runtime/address.js";

/** Consul's `dns_config`, with the top-level keys that only DNS uses. A reload may replace all of it. */
export interface DnsSettings {
  /** `alt_domain`: a second domain, answered like the agent's own. */
  altDomain?: string;
  /** Where other names are asked: IPs or host names, each with an optional port. */
  recursors?: string[];
  /** Default `sequential`. */
  recursorStrategy?: "sequential" | "random";
  /** Default 2 s. */
  recursorTimeoutMs?: number;
  /** Let any server answer, not only the leader. Default true. */
  allowStale?: boolean;
  /** Ask the leader when an answer is staler than this. Default: never. */
  maxStaleMs?: number;
  nodeTtlMs?: number;
  /** By service name. A trailing `*` makes the key a prefix. */
  serviceTtlMs?: Record<string, number>;
  /** Leave out instances that have a warning. */
  onlyPassing?: boolean;
  /** Set the TC bit when answers were left out. */
  enableTruncate?: boolean;
  /** Answers in a UDP reply without EDNS. Default 3, at most 8. */
  udpAnswerLimit?: number;
  /** Addresses in any reply about a service. Default 0: all. */
  aRecordLimit?: number;
  disableCompression?: boolean;
  /** `enable_additional_node_meta_txt`. Default true. */
  nodeMetaTxt?: boolean;
  /** In seconds. */
  soa?: { refresh?: number; retry?: number; expire?: number; minTtl?: number };
  useCache?: boolean;
  cacheMaxAgeMs?: number;
  /** `translate_wan_addrs`: give other datacenters' WAN addresses. */
  translateWanAddresses?: boolean;
}

export interface DnsOptions extends DnsSettings {
  /** Each is bound for UDP and TCP. Port 0 picks one that is free for both. */
  listen: Endpoint[];
}

export interface DnsServer {
  readonly addresses: Endpoint[];
  /** Throws, and changes nothing, if the settings are invalid. */
  reload(settings: DnsSettings): void;
  close(): Promise<void>;
}
