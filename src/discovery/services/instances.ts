import { isDeepStrictEqual } from "node:util";
import type { HealthCheck, ServiceHealth } from "../../rpc/types.js";
import type { Change, SortedList } from "../../runtime/sorted-list.js";

/** Sorts as the servers' own index does: by node and then by ID, both without regard to case. */
export function keyOf({ Node, Service }: ServiceHealth): string {
  return nodeKeyOf(Node.Node) + Service.ID.toLowerCase();
}

/** What the keys of a node's instances begin with. */
export function nodeKeyOf(node: string): string {
  return `${node.toLowerCase()}\0`;
}

/** What turns `known` into `instances`. An instance that is the same is left alone, whichever way it came. */
export function changesTo(
  known: SortedList<ServiceHealth>,
  instances: readonly ServiceHealth[],
): Change<ServiceHealth>[] {
  const gone = new Set(known.keys());
  const changes: Change<ServiceHealth>[] = [];
  for (const instance of instances) {
    const key = keyOf(instance);
    if (!gone.delete(key) || !isSame(known.get(key)!, instance)) changes.push([key, instance]);
  }
  for (const key of gone) changes.push([key, undefined]);
  return changes;
}

/** Indexes settle it within one cluster. The rest is for a cluster that was replaced, where they may be reused. */
function isSame(one: ServiceHealth, other: ServiceHealth): boolean {
  const [checks, otherChecks] = [one.Checks ?? [], other.Checks ?? []];
  return (
    one.Node.ModifyIndex === other.Node.ModifyIndex &&
    one.Service.ModifyIndex === other.Service.ModifyIndex &&
    checks.length === otherChecks.length &&
    checks.every((check, at) => isSameCheck(check, otherChecks[at]!)) &&
    isDeepStrictEqual(essenceOf(one), essenceOf(other))
  );
}

function isSameCheck(one: HealthCheck, other: HealthCheck): boolean {
  return (
    one.CheckID === other.CheckID && one.ModifyIndex === other.ModifyIndex && one.Status === other.Status
  );
}

function essenceOf({ Node, Service }: ServiceHealth): unknown[] {
  return [Node.Address, Service.Address, Service.Port, Service.Tags ?? [], Service.Meta ?? {}];
}
