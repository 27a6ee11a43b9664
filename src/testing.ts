// `tsagent/testing`: a Consul cluster in memory, for the tests of an application that embeds the agent.
import type { Agent, AgentOptions, CheckStatus, ServiceDefinition } from "./index.js";
import { MemoryCluster } from "./testing/cluster.js";

export interface ClusterOptions {
  /** Default `dc1`. It is the only one. */
  datacenter?: string;
  /** The release of Consul that the server claims to be. From 1.22.0 on, it keeps named ports. Default 1.16.4. */
  version?: string;
}

/** Each method works unbound, and resolves once every agent has heard of what it did. */
export interface Cluster {
  readonly datacenter: string;
  /** As the main `startAgent`, but the agent joins this cluster and opens no socket. */
  startAgent(options?: AgentOptions): Promise<Agent>;
  /** Lists an instance that no agent owns, such as a server that the test has started. */
  addInstance(instance: InstanceDefinition): Promise<OutsideInstance>;
  /** Stops an agent as a crash would: its services turn critical, and its locks pass on. */
  kill(agent: Agent): Promise<void>;
  /** Ends the session that holds a lock, so that the holder's signal fires with LOCK_LOST. */
  revokeLock(key: string): Promise<void>;
  /** Takes the server down. The agents go on, with stale answers, and the server keeps its data. */
  startOutage(): Promise<void>;
  endOutage(): Promise<void>;
  /** Waits until every agent has heard of what the others have done so far. */
  settled(): Promise<void>;
  /** Stops the agents and the server. Nothing of them then holds the process open. */
  close(): Promise<void>;
}

export interface InstanceDefinition extends Pick<
  ServiceDefinition,
  "name" | "id" | "port" | "ports" | "tags" | "meta" | "weights"
> {
  /** Default 127.0.0.1. */
  address?: string;
  /** Default: a new one for each instance. It cannot be an agent's. */
  node?: string;
  /** Default `passing`. */
  status?: CheckStatus;
}

export interface OutsideInstance {
  readonly id: string;
  readonly node: string;
  setStatus(status: CheckStatus): Promise<void>;
  remove(): Promise<void>;
}

/** Starts a cluster of one server, which shares nothing with any other. */
export async function startCluster(options: ClusterOptions = {}): Promise<Cluster> {
  return new MemoryCluster(options);
}
