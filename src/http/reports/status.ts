import type { AgentStatus } from "../../agent/status.js";
import type { SyncState } from "../../catalog/backlog.js";
import type { AclQuestion } from "../../rpc/types.js";
import { onCheck, permission, readable } from "../access.js";
import type { Headers } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import type { Api } from "../route.js";

interface Need {
  row: object & { sync?: SyncState };
  question: AclQuestion;
}

/** The agent's status without the servers, services and checks that the caller's token may not read. */
export async function readableStatus(
  api: Api,
  request: ApiRequest,
): Promise<{ status: AgentStatus; headers?: Headers }> {
  const status = api.agent.status();
  if (!api.agent.authorizer.enabled) return { status };
  const needs = needsOf(status);
  const { items, headers } = await readable(api, request, needs, ({ question }) => question);
  const met = new Set(items);
  const hidden = new Set(needs.filter((need) => !met.has(need)).map(({ row }) => row));
  const isShown = (row: object): boolean => !hidden.has(row);
  // A refusal's text names its service, and its code does not.
  const refusal = [...hidden].find(
    ({ sync }) => sync?.state === "refused" && sync.reason === status.reason,
  )?.sync;
  return {
    headers,
    status: {
      ...status,
      reason: refusal
        ? `the servers refuse an entry that this token may not read: ${refusal.code}`
        : status.reason,
      servers: status.servers.filter(isShown),
      services: status.services.filter(isShown),
      checks: status.checks.filter(isShown),
      removals: status.removals.filter(isShown),
    },
  };
}

function needsOf({ node, servers, services, checks, removals }: AgentStatus): Need[] {
  const readService = (name: string): AclQuestion => permission("service", "read", name);
  const serviceNames = new Map(services.map(({ id, name }) => [id, name]));
  return [
    ...servers.map((row) => ({ row, question: permission("node", "read", row.name) })),
    ...services.map((row) => ({ row, question: readService(row.name) })),
    ...checks.map((row) => ({
      row,
      question: onCheck({ Node: node.name, ServiceName: serviceNames.get(row.serviceId) ?? "" }, "read"),
    })),
    // What was removed has only its ID left, so it takes the right to read services in general, and one of that name.
    ...removals.flatMap((row) => ["", row.id].map((name) => ({ row, question: readService(name) }))),
  ];
}
