import { formatDuration } from "../codec/duration.js";
import type * as Go from "../rpc/types.js";
import { ipFamily } from "../runtime/address.js";
import type { CheckResult, CheckStatus, NamedCheck, NamedService } from "./definitions.js";

/** The leader owns this check and this service. We never write or delete them. */
export const SERF_HEALTH = "serfHealth";
export const CONSUL_SERVICE = "consul";

/** What we write to the catalog, under Go's field names. */
export interface NodeEntry {
  ID: string;
  Node: string;
  Address: string;
  Datacenter: string;
  TaggedAddresses: Record<string, string>;
  Meta: Record<string, string>;
}

export interface ServiceEntry {
  ID: string;
  Service: string;
  Tags: string[];
  Address: string;
  TaggedAddresses: Record<string, Go.ServiceAddress>;
  Meta: Record<string, string>;
  Port: number;
  Weights: Go.Weights;
  EnableTagOverride: boolean;
}

export interface CheckEntry {
  Node: string;
  CheckID: string;
  Name: string;
  Status: CheckStatus;
  Notes: string;
  Output: string;
  ServiceID: string;
  ServiceName: string;
  ServiceTags: string[];
  Type: string;
  /** Go durations, for checks that run on an interval. Servers before 1.11 drop them. */
  Interval?: string;
  Timeout?: string;
}

export function serviceEntry(service: NamedService): ServiceEntry {
  const { address = "", port = 0, weights } = service;
  const family = ipFamily(address);
  const own = { Address: address, Port: port };
  const given = Object.entries(service.taggedAddresses ?? {}).map(
    ([tag, tagged]) => [tag, { Address: tagged.address, Port: tagged.port }] as const,
  );
  return {
    ID: service.id,
    Service: service.name,
    Tags: service.tags ?? [],
    Address: address,
    TaggedAddresses: {
      ...(family ? { [`lan_ipv${family}`]: own, [`wan_ipv${family}`]: own } : {}),
      ...Object.fromEntries(given),
    },
    Meta: service.meta ?? {},
    Port: port,
    Weights: { Passing: weights?.passing ?? 1, Warning: weights?.warning ?? 1 },
    EnableTagOverride: service.enableTagOverride ?? false,
  };
}

export function checkEntry(
  node: string,
  check: NamedCheck,
  service: ServiceEntry | undefined,
  result: CheckResult,
): CheckEntry {
  const { intervalMs, timeoutMs } = check.probe as { intervalMs?: number; timeoutMs?: number };
  return {
    Node: node,
    CheckID: check.id,
    Name: check.name,
    Status: result.status,
    Notes: check.notes ?? "",
    Output: result.output,
    ServiceID: service?.ID ?? "",
    ServiceName: service?.Service ?? "",
    ServiceTags: service?.Tags ?? [],
    Type: check.probe.kind,
    ...(intervalMs ? { Interval: formatDuration(intervalMs) } : {}),
    ...(timeoutMs ? { Timeout: formatDuration(timeoutMs) } : {}),
  };
}

/** Whether `theirs` agrees with every field of `ours`. Newer servers add fields, which do not count. */
export function holds(theirs: object, ours: object): boolean {
  return Object.entries(ours).every(([field, value]) =>
    same(value, (theirs as Record<string, unknown>)[field]),
  );
}

/** Deep equality in which nil and empty are alike, since the servers swap them freely. */
export function same(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  const [left, right] = [a ?? {}, b ?? {}] as Record<string, unknown>[];
  if (typeof left !== "object" || typeof right !== "object") return false;
  const keys = Object.keys(left);
  return (
    keys.length === Object.keys(right).length &&
    keys.every((key) => Object.hasOwn(right, key) && same(left[key], right[key]))
  );
}
