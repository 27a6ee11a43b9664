import type { Caller } from "../rpc/caller.js";
import type * as Go from "../rpc/types.js";
import { type Item, NODE_ITEM, type Removal } from "./backlog.js";
import { CONSUL_SERVICE, holds, same, SERF_HEALTH } from "./entries.js";
import { isWorse, worstStatus } from "./health.js";
import type { LocalState } from "./local-state.js";
import { mainPort } from "./ports.js";

/** What the catalog holds under our node's name, as far as our token may read it. */
export interface RemoteState {
  node: Go.Node | undefined;
  services: Map<string, Go.NodeService>;
  checks: Map<string, Go.HealthCheck>;
}

export interface Difference extends Item {
  how: "missing" | "changed" | "extra";
  removal?: Removal;
}

export async function readRemoteState(
  caller: Caller,
  query: { Node: string; Token: string; AllowStale: boolean },
): Promise<RemoteState> {
  const options = { retry: false };
  const [{ NodeServices }, { HealthChecks }] = await Promise.all([
    caller.call("Catalog.NodeServiceList", query, options),
    caller.call("Health.NodeChecks", query, options),
  ]);
  return {
    node: NodeServices?.Node ?? undefined,
    services: new Map(NodeServices?.Services?.map((service) => [service.ID, service])),
    checks: new Map(HealthChecks?.map((check) => [check.CheckID, check])),
  };
}

/** Takes over what the catalog has the last word on: overridden tags, and what servers add under `consul-`. */
export function adoptFromCatalog(local: LocalState, remote: RemoteState): void {
  for (const [id, { entry }] of local.services) {
    const theirs = remote.services.get(id);
    if (!theirs) continue;
    const adopted = {
      ...entry,
      Tags: entry.EnableTagOverride && theirs.EnableTagOverride ? (theirs.Tags ?? []) : entry.Tags,
      TaggedAddresses: { ...entry.TaggedAddresses, ...reservedKeys(theirs.TaggedAddresses) },
    };
    if (!same(adopted, entry)) local.replaceServiceEntry(adopted);
  }
  local.putNode({ ...local.node, Meta: { ...reservedKeys(remote.node?.Meta), ...local.node.Meta } });
  adoptFailures(local, remote);
}

/**
 * A configured check starts with its `status` at every start. With no data directory, only the catalog remembers
 * that it was failing before, and a restart must not improve a status.
 */
function adoptFailures(local: LocalState, remote: RemoteState): void {
  for (const [id, { source, hasResult, entry }] of local.checks) {
    const theirs = remote.checks.get(id);
    if (!theirs || hasResult || source !== "config" || !local.backlog.get({ kind: "check", id })) continue;
    const status = worstStatus([theirs]);
    if (isWorse(status, entry.Status)) local.recordResult(id, { status, output: theirs.Output });
  }
}

function reservedKeys<T>(map: Record<string, T> | null | undefined): Record<string, T> {
  return Object.fromEntries(Object.entries(map ?? {}).filter(([key]) => key.startsWith("consul-")));
}

/** Where the catalog departs from local state, leaving out what the backlog already holds. */
export function findDifferences(local: LocalState, remote: RemoteState): Difference[] {
  const found: Difference[] = [];
  const compare = (item: Item, ours: object, theirs: object | undefined): void => {
    if (!theirs || !holds(theirs, ours)) found.push({ ...item, how: theirs ? "changed" : "missing" });
  };

  compare(NODE_ITEM, local.node, remote.node);
  for (const [id, { entry }] of local.services) {
    if (local.isWithheld(id)) continue;
    const theirs = remote.services.get(id);
    compare(
      { kind: "service", id },
      entry,
      theirs && { ...theirs, Port: mainPort(theirs.Port, theirs.Ports) },
    );
  }
  for (const [id, { entry }] of local.checks) {
    if (local.isWithheld(entry.ServiceID)) continue;
    // No write could mend a difference in the first three: old servers drop `Interval` and `Timeout`, and
    // `HealthCheck.IsSame` ignores a new `Type`.
    const { Interval, Timeout, Type, Output, ...rest } = entry;
    compare(
      { kind: "check", id },
      local.isOutputDeferred(id) ? rest : { ...rest, Output },
      remote.checks.get(id),
    );
  }
  for (const id of remote.services.keys()) {
    if (id.toLowerCase() === CONSUL_SERVICE || local.isListed({ kind: "service", id })) continue;
    found.push({ kind: "service", id, how: "extra", removal: {} });
  }
  for (const [id, check] of remote.checks) {
    if (id.toLowerCase() === SERF_HEALTH.toLowerCase() || local.isListed({ kind: "check", id })) continue;
    found.push({ kind: "check", id, how: "extra", removal: { serviceId: check.ServiceID } });
  }
  return found.filter((difference) => !local.backlog.get(difference));
}
