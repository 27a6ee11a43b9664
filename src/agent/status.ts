import { NODE_ITEM, type SyncState } from "../catalog/backlog.js";
import type { CheckStatus } from "../catalog/definitions.js";
import { formatEndpoint } from "../runtime/address.js";
import type { ErrorCode } from "../runtime/errors.js";
import { explain } from "../runtime/setting-error.js";
import { TSAGENT_VERSION } from "../runtime/version.js";
import type { Agent } from "./agent.js";

/** Plain data, with no token or key in it. */
export interface AgentStatus {
  version: string;
  ready: boolean;
  /** Why the agent is not ready. */
  reason?: string;
  node: { name: string; id: string; datacenter: string; address: string; sync: SyncState };
  membership: { phase: string; reason?: string; code?: ErrorCode; members: number };
  /** In order of use. */
  servers: { name: string; address: string; lastError?: string }[];
  services: { id: string; name: string; sync: SyncState }[];
  checks: { id: string; serviceId: string; status: CheckStatus; sync: SyncState }[];
  /** What is gone here and may still be in the catalog. */
  removals: { kind: string; id: string; sync: SyncState }[];
}

/**
 * Why the catalog cannot be trusted to reflect this node, or undefined if it can. After the first sync, a write
 * on its way does not count, nor does the node's own entry, which a token may rightly be unable to write.
 */
export function notReadyReason({
  membership,
  local,
  discovery,
  enrolment,
  context,
}: Agent): string | undefined {
  if (enrolment?.notReadyReason) return enrolment.notReadyReason;
  const { phase, problem } = membership.state;
  if (phase !== "member")
    return problem ? explain(problem, context.nameSetting) : `not a member of the pool: ${phase}`;
  if (membership.servers().length === 0) return "no server is alive in the pool";
  if (local.backlog.obstacle) return local.backlog.obstacle.message;
  if (local.backlog.catchingUp) return "the first sync with the catalog is under way";
  return (local.backlog.refusal ?? discovery.ownTokens.problem)?.message;
}

export function statusOf(agent: Agent): AgentStatus {
  const { membership, local, servers, context } = agent;
  const { node, services, checks, backlog } = local;
  const { phase, problem } = membership.state;
  const reason = notReadyReason(agent);
  return {
    version: TSAGENT_VERSION,
    ready: reason === undefined,
    reason,
    node: {
      name: node.Node,
      id: node.ID,
      datacenter: node.Datacenter,
      address: formatEndpoint(membership.address),
      sync: local.syncState(NODE_ITEM),
    },
    membership: {
      phase,
      reason: problem && explain(problem, context.nameSetting),
      code: problem?.code,
      members: membership.size,
    },
    servers: servers.rpc.servers().map((server) => ({
      name: server.name,
      address: formatEndpoint(server),
      lastError: server.lastError?.message,
    })),
    services: [...services].map(([id, { entry }]) => ({
      id,
      name: entry.Service,
      sync: local.syncState({ kind: "service", id }),
    })),
    checks: [...checks].map(([id, { entry }]) => ({
      id,
      serviceId: entry.ServiceID,
      status: entry.Status,
      sync: local.syncState({ kind: "check", id }),
    })),
    removals: backlog
      .changes()
      .filter(({ removal }) => removal)
      .map(({ kind, id }) => ({ kind, id, sync: local.syncState({ kind, id }) })),
  };
}
