import type { AgentOptions } from "../agent/options.js";
import { ipFromBytes, ipToBytes, isLoopback } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";

/** What `--find-limit` can raise. */
export interface Load {
  nodes: number;
  flipsPerSecond: number;
  churnPerMinute: number;
}

export const LOAD_FIELDS = { nodes: "nodes", flips: "flipsPerSecond", churn: "churnPerMinute" } as const;

export interface Search {
  raises: keyof typeof LOAD_FIELDS;
  /** Each step is this many times the last. */
  factor: number;
  upTo: number;
  /** The objective: the most that the 99th percentiles may be. */
  maxFlipMs: number;
  maxJoinMs: number;
}

/** The load to make, over all generators, and the bounds within which to make it. */
export interface Plan extends Load {
  /** On each node. */
  services: number;
  /** In the whole fleet. The nodes offer them in turn. */
  distinctServices: number;
  heartbeatMs: number;
  /** The share of replaced nodes that crash in place of leaving. */
  crashShare: number;
  /** The time between rolling deploys. 0 means none. */
  deployEveryMs: number;
  /** Among the first `nodes`. Further nodes watch as much. */
  watchers: number;
  /** Of each step, from when every node is up. */
  durationMs: number;
  joinsPerSecond: number;
  /** A change that takes longer to show counts as lost. */
  deadlineMs: number;
  maxLagMs: number;
  nodesPerAddress: number;
  generators: number;
  search?: Search;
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
export const NAME_PREFIX = "tsagent-bench-";
/** Members that honour it drop our departed nodes from their lists this soon, rather than after a day. */
const FORGET_AFTER_MS = 60_000;

export const MAX_STEPS = 20;
/** Streams for which an address has room beyond its share of nodes. */
const SPARE_CONNECTIONS = 5;

export interface Names {
  /** What every node and service of the run starts with. */
  run: string;
  /** What this generator's nodes start with. It is random, so that no two processes ever share a node's name. */
  generator: string;
}

export function newNames(sharedRun?: string): Names {
  const random = process.getBuiltinModule("node:crypto").randomBytes(4).toString("hex");
  const run = NAME_PREFIX + (sharedRun ?? random);
  return { run, generator: sharedRun ? `${run}-${random}` : run };
}

/** One load, or the rising ones of a search for the limit. */
export function stepsOf({ nodes, flipsPerSecond, churnPerMinute, search }: Plan): Load[] {
  const steps: Load[] = [{ nodes, flipsPerSecond, churnPerMinute }];
  if (!search) return steps;
  const field = LOAD_FIELDS[search.raises];
  for (let last = steps[0]!; last[field] < search.upTo && steps.length < MAX_STEPS; steps.push(last)) {
    const raised = Math.min(search.upTo, Math.ceil(last[field] * search.factor));
    // A larger fleet is as busy for each node.
    const scale = field === "nodes" ? raised / nodes : 1;
    last = {
      nodes,
      flipsPerSecond: flipsPerSecond * scale,
      churnPerMinute: churnPerMinute * scale,
      [field]: raised,
    };
  }
  return steps;
}

/** The part of a whole number that falls to one generator. */
export function countFor(seat: number, total: number, generators: number): number {
  return Math.floor(total / generators) + (seat < total % generators ? 1 : 0);
}

export function shareOf(load: Load, seat: number, generators: number): Load {
  return {
    nodes: countFor(seat, load.nodes, generators),
    flipsPerSecond: load.flipsPerSecond / generators,
    churnPerMinute: load.churnPerMinute / generators,
  };
}

/** The config may be a real agent's. Its name, ID, data directory, services and checks must not come along. */
export function agentOptions({ agent, join }: Target, own: AgentOptions): AgentOptions {
  return {
    datacenter: agent.datacenter,
    domain: agent.domain,
    useStreamingBackend: agent.useStreamingBackend,
    gossip: agent.gossip,
    disableCoordinates: agent.disableCoordinates,
    // Nodes that share a process die together, so lifelines would only cost them sockets.
    disableLifelines: true,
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
export function sourceAddresses(
  { nodes, nodesPerAddress, streams = 0 }: { nodes: number; nodesPerAddress: number; streams?: number },
  given: string[],
): string[] {
  const needed = Math.ceil((nodes + Math.max(0, streams - SPARE_CONNECTIONS)) / nodesPerAddress);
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
      `connections from one, and a node that watches over a stream has two. Repeat --bind, or raise limits.rpc_max_conns_per_client on the servers and ` +
      `--nodes-per-address (now ${nodesPerAddress}) here, or ask for fewer with --nodes and --up-to`,
  );
}

/** One node's part in the fleet. Services are given by their numbers. */
export interface Role {
  offers: number[];
  watches: number[];
}

/**
 * The role of the node in a generator's `slot`. Services and watchers are dealt in turn, and each generator's
 * watchers begin at its own services, because it can time only the flips that it makes.
 */
export function roleOf(slot: number, seat: number, plan: Plan): Role {
  const { services, distinctServices, generators } = plan;
  const nodes = countFor(seat, plan.nodes, generators);
  const watchers = countFor(seat, plan.watchers, generators);
  const first = seat * Math.ceil(plan.nodes / generators) * services;
  const inTurn = (from: number, count: number): number[] =>
    Array.from(
      { length: Math.min(count, distinctServices) },
      (_, offset) => (first + from + offset) % distinctServices,
    );
  const watchersBefore = (at: number): number => Math.floor((at * watchers) / nodes);
  return {
    offers: inTurn(slot * services, services),
    watches: inTurn(watchersBefore(slot), watchersBefore(slot + 1) - watchersBefore(slot)),
  };
}
