import type { Agent } from "../../agent/agent.js";
import { formatEndpoint } from "../../runtime/address.js";
import { repeat } from "../../runtime/clock.js";
import type { ErrorCode, TsagentError } from "../../runtime/errors.js";
import { type Notice, type Setup, toErrorData } from "../protocol.js";

const SYNC_LOOK_MS = 1_000;

/** Tells the application of trouble, and of all that a successor would need if this engine died. */
export function sendNotices(agent: Agent, notify: (notice: Notice) => void): void {
  const { local, membership, registry } = agent;
  local.changed.on(({ kind, id }) => {
    const service = kind === "service" ? local.services.get(id) : undefined;
    const check = kind === "check" ? local.checks.get(id) : undefined;
    if (kind === "service") {
      notify({
        type: kind,
        id,
        saved: service && { definition: service.definition, source: service.source },
      });
    } else if (kind === "check") {
      const saved = check && {
        definition: check.definition,
        source: check.source,
        status: check.entry.Status,
      };
      notify({ type: kind, id, saved });
    }
  });
  registry.reaped.on((id) => notify({ type: "reaped", id }));
  agent.keysChanged.on((keys) => notify({ type: "keys", keys }));
  membership.serversChanged.on(() => {
    const addresses = membership
      .servers()
      .map(({ host, gossipPort }) => formatEndpoint({ host, port: gossipPort }));
    if (addresses.length > 0) notify({ type: "servers", addresses });
  });
  membership.stateChanged.on(() => notify({ type: "address", address: membership.address.host }));
  sendProblems(agent, notify);
}

/** What stands between this node and the catalog, each time that it changes. */
function sendProblems(
  { membership, local, context, stopped }: Agent,
  notify: (notice: Notice) => void,
): void {
  let reported: ErrorCode | undefined;
  let lastSeen: TsagentError | undefined;
  let syncProblem: TsagentError | undefined;
  const report = (): void => {
    const problem = membership.state.problem ?? syncProblem;
    if (problem?.code !== reported) notify({ type: "problem", error: problem && toErrorData(problem) });
    reported = problem?.code;
  };
  // Only what is seen twice in a row counts: most obstacles pass in moments.
  const lookAtSync = (): void => {
    const { backlog } = local;
    const cause =
      backlog.obstacle ?? backlog.changes().find(({ kind, refusal }) => refusal && kind !== "node")?.refusal;
    const seen = membership.state.phase === "member" && cause?.code !== "CLOSED" ? cause : undefined;
    syncProblem = seen?.code === lastSeen?.code ? seen : undefined;
    lastSeen = seen;
    report();
  };
  membership.stateChanged.on(report);
  void stopped.then(repeat(context.clock, () => SYNC_LOOK_MS, lookAtSync));
}

/** It waits for no I/O, so the first comparison with the catalog finds everything back in place. */
export async function restore(
  { registry }: Agent,
  { services, checks }: NonNullable<Setup["restore"]>,
): Promise<void> {
  for (const { definition, source } of services) await registry.registerService(definition, source);
  for (const { definition, source, status, heartbeat } of checks) {
    const { id, probe } = definition;
    if (probe.kind !== "ttl" || !heartbeat) {
      await registry.registerCheck({ ...definition, status }, source);
      continue;
    }
    await registry.registerCheck({ ...definition, status: "critical" }, source);
    const leftMs = probe.ttlMs - heartbeat.ageMs;
    if (leftMs > 0) await registry.updateCheck(id, heartbeat.result, leftMs);
  }
}
