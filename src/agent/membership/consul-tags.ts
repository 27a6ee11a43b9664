/** What Consul makes of Serf's tags: who is a server, and who may share a pool. */
import { formatDuration, parseDuration } from "../../codec/duration.js";
import type { MemberStatus } from "../../gossip/serf/member-table.js";
import { type GossipNode, type Tags, tagsOf } from "../../gossip/wire/node.js";
import type { Server } from "../../rpc/caller.js";
import { type Phrase, phrase, setting } from "../../runtime/setting-error.js";
import { CONSUL_VERSION, TSAGENT_VERSION } from "../../runtime/version.js";

export interface MemberIdentity {
  readonly node: string;
  readonly nodeId: string;
  readonly datacenter: string;
}

export interface Member {
  readonly name: string;
  readonly host: string;
  readonly port: number;
  readonly tags: Tags;
  readonly status: MemberStatus;
  /** Lowest, highest and current protocol version, of memberlist and then of Serf. */
  readonly versions: readonly number[];
}

export interface PoolServer extends Server {
  readonly gossipPort: number;
}

/** Marks a member that takes part in lifelines. Its value is the version of their protocol. */
const LIFELINE_TAG = "ts_line";

export function ownTags(
  { nodeId, datacenter }: MemberIdentity,
  reconnectTimeoutMs: number,
  lifelines = false,
): Tags {
  return {
    role: "node",
    dc: datacenter,
    id: nodeId,
    segment: "",
    vsn: "2",
    vsn_min: "2",
    vsn_max: "3",
    build: `${CONSUL_VERSION}:tsagent`,
    ...(reconnectTimeoutMs > 0 && { rc_tm: formatDuration(reconnectTimeoutMs) }),
    tsagent: TSAGENT_VERSION,
    ...(lifelines && { [LIFELINE_TAG]: "1" }),
  };
}

export function toMember(node: GossipNode, status: MemberStatus): Member {
  const { name, host, port } = node;
  return {
    name,
    host,
    port,
    tags: tagsOf(node),
    status,
    versions: [...Buffer.from(node.versions, "latin1")],
  };
}

export function asServer(node: GossipNode): PoolServer | undefined {
  // Most members are clients, whose tags need not be decoded to see it.
  if (!node.meta.includes("consul")) return undefined;
  const tags = tagsOf(node);
  const port = Number(tags.port);
  if (tags.role !== "consul" || !Number.isInteger(port) || port < 1 || port > 65535) return undefined;
  return {
    name: node.name,
    host: node.host,
    port,
    gossipPort: node.port,
    useTls: "use_tls" in tags,
    streams: streamsByDefault(tags.build),
  };
}

/** Servers stream from Consul 1.10 on. The tag is such as `1.16.4:2b5841d3`. */
function streamsByDefault(build = ""): boolean {
  const [major = 0, minor = 0] = build.split(".").map((part) => parseInt(part));
  return major > 1 || (major === 1 && minor >= 10);
}

export function isServer(node: GossipNode): boolean {
  return asServer(node) !== undefined;
}

export function takesLifelines(node: GossipNode, readTags = tagsOf): boolean {
  return node.meta.includes(LIFELINE_TAG) && readTags(node)[LIFELINE_TAG] === "1";
}

/** Why Consul would not have this member and us in one pool, if it would not. */
export function objectionTo(node: GossipNode, us: MemberIdentity, tags = tagsOf(node)): Phrase | undefined {
  const { role, dc, segment, ap, id } = tags;
  const member = `member ${JSON.stringify(node.name)}`;
  if ((role === "node" || role === "consul") && dc !== us.datacenter) {
    return phrase`${member} is in datacenter ${JSON.stringify(dc ?? "")} and we are in "${us.datacenter}": set ${setting("datacenter")} to match`;
  }
  if (segment || (ap && ap !== "default")) {
    return phrase`${member} is in a network segment or admin partition, which are Consul Enterprise features`;
  }
  if (id === us.nodeId && node.name.toLowerCase() !== us.node.toLowerCase()) {
    return phrase`${member} has our node ID ${id}: give each agent its own ${setting("node_id")} and data directory`;
  }
  return undefined;
}

/** How soon a member has asked to be forgotten once it has gone. */
export function requestedReapMs(node: GossipNode, tags = tagsOf(node)): number | undefined {
  const { rc_tm: duration } = tags;
  try {
    return duration === undefined ? undefined : parseDuration(duration);
  } catch {
    return undefined;
  }
}
