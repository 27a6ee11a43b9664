import { formatDuration } from "../codec/duration.js";
import type * as Go from "../rpc/types.js";
import { ipFamily } from "../runtime/address.js";
import type { CheckResult, CheckStatus, Locality, NamedCheck, NamedService } from "./definitions.js";
import { mainPort } from "./ports.js";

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
  Locality?: Go.Locality;
}

export interface ServiceEntry {
  ID: string;
  Service: string;
  Tags: string[];
  Address: string;
  TaggedAddresses: Record<string, Go.ServiceAddress>;
  Meta: Record<string, string>;
  /** With named ports, the default one. */
  Port: number;
  Ports?: Go.NamedPort[];
  SocketPath?: string;
  Locality?: Go.Locality;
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
  const { address = "", socketPath, locality, weights } = service;
  const Ports = service.ports?.map((named) => ({
    Name: named.name,
    Port: named.port,
    Default: named.default ?? false,
  }));
  const port = mainPort(service.port ?? 0, Ports);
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
    ...(Ports?.length && { Ports }),
    ...(socketPath && { SocketPath: socketPath }),
    ...localityField(locality),
    Weights: { Passing: weights?.passing ?? 1, Warning: weights?.warning ?? 1 },
    EnableTagOverride: service.enableTagOverride ?? false,
  };
}

export function localityField({ region = "", zone = "" }: Locality = {}): { Locality?: Go.Locality } {
  return region || zone ? { Locality: { Region: region, Zone: zone } } : {};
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

/** A server sends every field that it has. One that predates these drops them, which no write can mend. */
const NEWER_FIELDS = ["Ports", "SocketPath", "Locality"];

/** Whether `theirs` agrees with every field of `ours`. Newer servers add fields, which do not count. */
export function holds(theirs: object, ours: object): boolean {
  const [stored, wanted] = [theirs, ours] as Record<string, unknown>[];
  return (
    Object.keys(ours).every(
      (field) => NEWER_FIELDS.includes(field) || same(wanted![field], stored![field]),
    ) &&
    NEWER_FIELDS.every((field) => !(field in theirs) || same(wanted![field], stored![field] || undefined))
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
