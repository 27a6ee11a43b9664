import type { Agent } from "../../agent/agent.js";
import { formatEndpoint } from "../../runtime/address.js";
import type { ErrorCode } from "../../runtime/errors.js";
import { type Notice, type Setup, toErrorData } from "../protocol.js";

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

  let reported: ErrorCode | undefined;
  membership.stateChanged.on(() => {
    const { problem } = membership.state;
    if (problem?.code !== reported) notify({ type: "joinProblem", error: problem && toErrorData(problem) });
    reported = problem?.code;
  });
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
