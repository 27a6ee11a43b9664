import type { AgentOptions } from "../agent/options.js";
import { ipFromBytes, ipToBytes, isLoopback } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";

/** The load to make, and the bounds within which to make it. */
export interface Plan {
  nodes: number;
  /** On each node. Every node has the same ones, so each service has `nodes` instances. */
  services: number;
  heartbeatMs: number;
  flipsPerSecond: number;
  churnPerMinute: number;
  watchers: number;
  /** From when every node is up. */
  durationMs: number;
  joinsPerSecond: number;
  /** A change that takes longer to show counts as lost. */
  deadlineMs: number;
  maxLagMs: number;
  nodesPerAddress: number;
}

/** Where the pool is, and where our nodes listen. */
export interface Target {
  join: string[];
  /** Empty to follow the route to the pool. */
  bind: string[];
  /** The observer's gossip port. The nodes take those that follow. Default: any free ones. */
  firstPort?: number;
  /** Only the settings needed to join and to call the servers are used. */
  agent: AgentOptions;
}

/** Every node and service of every run starts with this, so that one ACL rule covers them all. */
const NAME_PREFIX = "tsagent-bench-";
/** Members that honour it drop our departed nodes from their lists this soon, rather than after a day. */
const FORGET_AFTER_MS = 60_000;

/** Random, so that a run shares no name with anything else, another run included. */
export function newRunName(): string {
  return NAME_PREFIX + process.getBuiltinModule("node:crypto").randomBytes(4).toString("hex");
}

/** The config may be a real agent's. Its name, ID, data directory, services and checks must not come along. */
export function agentOptions({ agent, join }: Target, own: AgentOptions): AgentOptions {
  return {
    datacenter: agent.datacenter,
    domain: agent.domain,
    gossip: agent.gossip,
    disableCoordinates: agent.disableCoordinates,
    encrypt: agent.encrypt,
    encryptVerifyIncoming: agent.encryptVerifyIncoming,
    encryptVerifyOutgoing: agent.encryptVerifyOutgoing,
    tls: agent.tls,
    acl: agent.acl,
    join,
    advertiseReconnectTimeoutMs: FORGET_AFTER_MS,
    ...own,
  };
}

/** The addresses to spread the nodes over: those given, or on loopback as many as it takes. */
export function sourceAddresses({ nodes, nodesPerAddress }: Plan, given: string[]): string[] {
  const needed = Math.ceil(nodes / nodesPerAddress);
  if (given.length >= needed) return given;
  if (given.length === 1 && isLoopback(given[0]!) && given[0]!.includes(".")) {
    const first = ipToBytes(given[0]!).readUInt32BE();
    return Array.from({ length: needed }, (_, offset) => {
      const bytes = Buffer.alloc(4);
      bytes.writeUInt32BE(first + offset);
      return ipFromBytes(bytes);
    });
  }
  throw new TsagentError(
    "INVALID_ARGUMENT",
    `${nodes} nodes need ${needed} source addresses, and have ${given.length}: a server takes only 100 RPC ` +
      `connections from one. Repeat --bind, or raise limits.rpc_max_conns_per_client on the servers and ` +
      `--nodes-per-address (now ${nodesPerAddress}) here`,
  );
}

/** Which services the node in `slot` watches. Each node has an even share of the watchers, and so has each service. */
export function watchedBy(slot: number, { nodes, services, watchers }: Plan): number[] {
  const firstOf = (at: number): number => Math.floor((at * watchers) / nodes);
  const count = firstOf(slot + 1) - firstOf(slot);
  return Array.from({ length: count }, (_, offset) => (firstOf(slot) + offset) % services);
}
