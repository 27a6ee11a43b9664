import type { UserEvent } from "../../agent/user-events.js";
import { mainPort } from "../../catalog/ports.js";
import type * as Go from "../../rpc/types.js";
import { merge } from "../../runtime/merge.js";
import { durationJson } from "./times.js";

/**
 * From the structs that servers send to the JSON that Consul's client makes of them. Each function copies, because
 * replies may be shared, and keeps the fields that it does not know. A field set to undefined is left out.
 */

export type Struct = Record<string, unknown>;

export function nodeJson(node: Go.Node): object {
  // The usual case on every health look-up, so it costs no copy.
  if (node.PeerName === undefined && node.Partition === undefined) return node;
  return merge(node, {
    Partition: node.Partition || undefined,
    PeerName: node.PeerName || undefined,
    Locality: localityJson(node.Locality),
  });
}

function localityJson(locality: Go.Locality | null | undefined): object | undefined {
  return locality ? withoutZeros({ ...locality }) : undefined;
}

/** Most routes turn missing tags into `[]`. Transactions and prepared queries pass null for `noTags`. */
export function serviceJson(service: Go.NodeService, noTags: [] | null = []): object {
  return merge(service, {
    Kind: service.Kind || undefined,
    Tags: service.Tags ?? noTags,
    Port: mainPort(service.Port, service.Ports) || undefined,
    Ports: unlessEmpty(service.Ports),
    TaggedAddresses: unlessEmpty(service.TaggedAddresses),
    SocketPath: service.SocketPath || undefined,
    Locality: localityJson(service.Locality),
    Proxy: proxyJson(service.Kind, service.Proxy),
    Connect: withoutZeros(service.Connect),
    PeerName: service.PeerName ?? "",
    LocallyRegisteredAsSidecar: undefined,
  });
}

export function serviceNodeJson(row: Go.ServiceNode): object {
  return merge(row, {
    ServiceTags: row.ServiceTags ?? [],
    ServicePort: mainPort(row.ServicePort, row.ServicePorts),
    ServicePorts: unlessEmpty(row.ServicePorts),
    ServiceSocketPath: row.ServiceSocketPath ?? "",
    ServiceLocality: localityJson(row.ServiceLocality) ?? null,
    ServiceTaggedAddresses: unlessEmpty(row.ServiceTaggedAddresses),
    ServiceProxy: proxyJson(row.ServiceKind, row.ServiceProxy),
    ServiceConnect: withoutZeros(row.ServiceConnect),
    PeerName: row.PeerName || undefined,
  });
}

const NO_PROXY = { Mode: "", MeshGateway: {}, Expose: {} };
const BARE_UPSTREAM = { DestinationType: "", DestinationName: "", Datacenter: "" };
const BARE_EXTENSION = { Name: "", Required: false, Arguments: null, ConsulVersion: "", EnvoyVersion: "" };

/** Only a proxy or a gateway has a kind, and settings here. */
function proxyJson(kind: string, proxy: Struct | undefined): object {
  if (!kind) return NO_PROXY;
  const set = withoutZeros(proxy);
  const each = (items: unknown, bare: object, hidden?: object): object[] | undefined =>
    (items as Struct[] | undefined)?.map((item) => ({ ...bare, ...item, ...hidden }));
  return {
    ...NO_PROXY,
    ...set,
    Upstreams: each(set.Upstreams, BARE_UPSTREAM, { IngressHosts: undefined }),
    EnvoyExtensions: each(set.EnvoyExtensions, BARE_EXTENSION),
    TransparentProxy: unlessEmpty(set.TransparentProxy as object),
    AccessLogs: unlessEmpty(set.AccessLogs as object),
    MutualTLSMode: undefined,
  };
}

const DEFINITION_DURATIONS = ["Interval", "Timeout", "DeregisterCriticalServiceAfter"];

export function checkJson(check: Go.HealthCheck, noTags: [] | null = []): object {
  const definition = withoutZeros(check.Definition);
  for (const field of DEFINITION_DURATIONS) {
    if (field in definition) definition[field] = durationJson(definition[field]);
  }
  return merge(check, {
    ServiceTags: check.ServiceTags ?? noTags,
    Interval: check.Interval ?? "",
    Timeout: check.Timeout ?? "",
    ExposedPort: check.ExposedPort ?? 0,
    Definition: definition,
    PeerName: check.PeerName || undefined,
  });
}

/** For the few answers that repeat their headers in the body. */
export const QUERY_META_DEFAULTS = { NotModified: false, Backend: 0, ResultsFilteredByACLs: false };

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

export function base64(bytes: Buffer | null | undefined): string | null {
  return bytes?.toString("base64") ?? null;
}

export function unlessEmpty<T extends object>(collection: T | null | undefined): T | undefined {
  for (const _ in collection) return collection;
  return undefined;
}

/** Maps whose keys are the user's. `omitempty` does not apply inside them. */
const OPAQUE_FIELDS = new Set(["Config", "Header", "Arguments"]);

/** Go's `omitempty`, on a struct and the structs within it. */
export function withoutZeros(struct: Struct | null | undefined): Struct {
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
