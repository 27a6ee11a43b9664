import type { Agent } from "../../agent/agent.js";
import { isPassing } from "../../catalog/health.js";
import { serviceQuery } from "../../discovery/watches.js";
import type { ServiceHealth, Uint64 } from "../../rpc/types.js";
import type { Cancel } from "../../runtime/clock.js";
import { waitFor } from "../../runtime/wait.js";

/** Tells `listener` a service's passing instances at every answer. A stale answer is none. */
function watchHealthy(
  { watches, context }: Agent,
  service: string,
  listener: (instances: ServiceHealth[], index: Uint64) => void,
): Cancel {
  return watches.watch(serviceQuery(service), ({ reply, error, staleSince }) => {
    if (error && error.code !== "CLOSED")
      context.log.warn({ service, error: error.message }, "cannot look up a service, and will keep trying");
    if (reply && staleSince === undefined) listener((reply.Nodes ?? []).filter(isPassing), reply.Index);
  });
}

/** Resolves once every service in `missing` has a healthy instance. Until then, `missing` holds those without. */
export function allHealthy(agent: Agent, missing: Set<string>, signal: AbortSignal): Promise<void> {
  return waitFor((resolve) => {
    const cancels = [...missing].map((service) =>
      watchHealthy(agent, service, (instances) => {
        if (instances.length === 0) missing.add(service);
        else missing.delete(service);
        if (missing.size === 0) resolve();
      }),
    );
    return () => cancels.forEach((cancel) => cancel());
  }, signal);
}
