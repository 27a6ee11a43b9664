import type { UserEvent } from "../../agent/user-events.js";
import { mainPort } from "../../catalog/ports.js";
import { formatDuration } from "../../codec/duration.js";
import type * as Go from "../../rpc/types.js";
import { merge } from "../../runtime/merge.js";

/**
 * From the structs that servers send to the JSON that Consul's client makes of them. Each function copies, because
 * replies may be shared, and keeps the fields that it does not know. A field set to undefined is left out.
 */

type Struct = Record<string, unknown>;

/** A field that only newer servers send. */
type Newer<T> = T & Partial<Record<"PeerName" | "Partition" | "Locality" | "SocketPath", unknown>>;

export function nodeJson(node: Newer<Go.Node>): object {
  // The usual case on every health look-up, so it costs no copy.
  if (node.PeerName === undefined && node.Partition === undefined) return node;
  return merge(node, {
    Partition: node.Partition || undefined,
    PeerName: node.PeerName || undefined,
    Locality: node.Locality ?? undefined,
  });
}

/** Most routes turn missing tags into `[]`. Transactions and prepared queries pass null for `noTags`. */
export function serviceJson(service: Newer<Go.NodeService>, noTags: [] | null = []): object {
  return merge(service, {
    Kind: service.Kind || undefined,
    Tags: service.Tags ?? noTags,
    Port: mainPort(service.Port, service.Ports),
    Ports: unlessEmpty(service.Ports),
    TaggedAddresses: unlessEmpty(service.TaggedAddresses),
    SocketPath: service.SocketPath || undefined,
    Locality: service.Locality ?? undefined,
    Proxy: withoutZeros(service.Proxy),
    Connect: withoutZeros(service.Connect),
    LocallyRegisteredAsSidecar: undefined,
  });
}

export function serviceNodeJson(row: Newer<Go.ServiceNode>): object {
  return merge(row, {
    ServiceTags: row.ServiceTags ?? [],
    ServicePort: mainPort(row.ServicePort, row.ServicePorts),
    ServicePorts: unlessEmpty(row.ServicePorts),
    ServiceTaggedAddresses: unlessEmpty(row.ServiceTaggedAddresses),
    ServiceProxy: withoutZeros(row.ServiceProxy),
    ServiceConnect: withoutZeros(row.ServiceConnect),
    PeerName: row.PeerName || undefined,
  });
}

const DEFINITION_DURATIONS = ["Interval", "Timeout", "DeregisterCriticalServiceAfter"];

export function checkJson(check: Newer<Go.HealthCheck>, noTags: [] | null = []): object {
  const definition = withoutZeros(check.Definition);
  for (const field of DEFINITION_DURATIONS) {
    if (field in definition) definition[field] = formatDuration(Number(definition[field]) / 1e6);
  }
  return merge(check, {
    ServiceTags: check.ServiceTags ?? noTags,
    Definition: definition,
    PeerName: check.PeerName || undefined,
  });
}

export function serviceHealthJson(
  { Node, Service, Checks }: Go.ServiceHealth,
  noTags: [] | null = [],
): object {
  return {
    Node: nodeJson(Node),
    Service: serviceJson(Service, noTags),
    Checks: Checks?.map((check) => checkJson(check, noTags)) ?? noTags,
  };
}

export function kvEntryJson(entry: Go.KvEntry): object {
  return merge(entry, { Value: base64(entry.Value), Session: entry.Session || undefined });
}

export function sessionJson(session: Go.Session): object {
  return merge(session, { Checks: unlessEmpty(session.Checks) });
}

export function tokenJson(token: Go.AclToken): object {
  return {
    ...withoutZeros({ ...token }),
    Description: token.Description,
    Local: token.Local,
    // A relic of the old ACL system.
    Type: undefined,
    CreateTime: timeJson(token.CreateTime),
    ExpirationTime: timeJson(token.ExpirationTime),
    Hash: base64(token.Hash),
  };
}

export function eventJson(event: UserEvent): object {
  return {
    ID: event.id,
    Name: event.name,
    Payload: event.payload.length > 0 ? base64(event.payload) : null,
    NodeFilter: event.nodeFilter,
    ServiceFilter: event.serviceFilter,
    TagFilter: event.tagFilter,
    Version: event.version,
    LTime: event.ltime,
  };
}

/** The XOR of the halves of the newest event's UUID, as Consul's `uuidToUint64`. Clients compute it too. */
export function eventIndex(events: readonly UserEvent[]): bigint {
  const uuid = BigInt(`0x0${events.at(-1)?.id.replace(/[^\da-f]/gi, "") ?? ""}`);
  return BigInt.asUintN(64, (uuid >> 64n) ^ uuid) || 1n;
}

function base64(bytes: Buffer | null | undefined): string | null {
  return bytes?.toString("base64") ?? null;
}

export function unlessEmpty<T extends object>(collection: T | null | undefined): T | undefined {
  for (const _ in collection) return collection;
  return undefined;
}

/** Maps whose keys are the user's. `omitempty` does not apply inside them. */
const OPAQUE_FIELDS = new Set(["Config", "Header", "Arguments"]);

/** Go's `omitempty`, on a struct and the structs within it. */
function withoutZeros(struct: Struct | null | undefined): Struct {
  const kept: Struct = {};
  for (const field in struct) {
    const value = struct[field];
    if (!value) continue;
    if (typeof value !== "object" || value instanceof Uint8Array) kept[field] = value;
    else if (OPAQUE_FIELDS.has(field)) kept[field] = unlessEmpty(value);
    else if (!Array.isArray(value)) kept[field] = withoutZeros(value as Struct);
    else if (value.length > 0)
      kept[field] = value.map((item) => (isStruct(item) ? withoutZeros(item) : item));
  }
  return kept;
}

function isStruct(value: unknown): value is Struct {
  return typeof value === "object" && value !== null;
}

const SECONDS_BEFORE_1970 = 62_135_596_800;

/** RFC 3339 in UTC, from Go's binary form: a version byte, seconds since year 1, nanoseconds and a zone. */
function timeJson(time: Go.GoTime | null): string | undefined {
  if (!time) return undefined;
  const seconds = Number(time.readBigInt64BE(1)) - SECONDS_BEFORE_1970;
  const fraction = `.${String(time.readInt32BE(9)).padStart(9, "0")}`.replace(/\.?0*$/, "");
  return new Date(seconds * 1000).toISOString().replace(".000", fraction);
}
