// From the fields that a front end has read to the core's definitions. The agent's registry judges the values.
import type { CheckDefinition, Probe, ServiceDefinition } from "../catalog/definitions.js";
import {
  CHECK_FIELDS,
  type Field,
  type FieldsOf,
  PERIODIC_FIELDS,
  PROBE_FIELDS,
  SERVICE_FIELDS,
} from "./definition-fields.js";
import { type At, isEmpty, refuse } from "./shape.js";

/** What the front end read for a field, under its own name for it. */
export type Given = (field: Field) => unknown;

export function assembleService(given: Given, at: At): ServiceDefinition {
  const { name, ...rest } = valuesOf<Omit<ServiceDefinition, "checks">>(SERVICE_FIELDS, given);
  return name ? { name, ...rest } : refuse(at, "Missing service name");
}

export function assembleCheck(given: Given, at: At): CheckDefinition {
  return { ...valuesOf<Omit<CheckDefinition, "probe">>(CHECK_FIELDS, given), probe: probeOf(given, at) };
}

/** As in Go, "" and 0 mean that a field is not set. */
function valuesOf<Definition>(fields: FieldsOf<Definition>, given: Given): Partial<Definition> {
  const values: Record<string, unknown> = {};
  for (const [name, field] of Object.entries<Field>(fields)) {
    const value = given(field) ?? field.default;
    if (value !== undefined && value !== "" && value !== 0) values[name] = value;
  }
  return values as Partial<Definition>;
}

function probeOf(given: Given, at: At): Probe {
  const ttlMs = Number(given(PROBE_FIELDS.ttl.ttlMs) ?? 0);
  const intervalMs = Number(given(PERIODIC_FIELDS.intervalMs) ?? 0);
  const setsKind = (field: Field): boolean => field.setsKind === true && !isEmpty(given(field));
  const asked = Object.entries<Record<string, Field>>(PROBE_FIELDS).filter(
    ([kind, fields]) => kind !== "ttl" && Object.values(fields).some(setsKind),
  );
  const kinds = asked.map(([kind]) => kind);
  const periodicKind = kinds.find((kind) => kind !== "alias");

  // Clients show and sometimes match these sentences, so they are worded as Consul's are.
  if (intervalMs > 0 && ttlMs > 0) refuse(at, "Interval and TTL cannot both be specified");
  if (periodicKind && intervalMs <= 0) refuse(at, `Interval must be > 0 for ${periodicKind} checks`);
  if (kinds.includes("alias") && ttlMs > 0) refuse(at, "TTL must not be set for Alias checks");
  if (kinds.includes("alias") && periodicKind) refuse(at, "Interval cannot be set for Alias checks");
  // Of several kinds, Consul runs the first in the table's order.
  for (const kind of kinds.slice(1)) at.ignored?.add(`${at.path}.${kind === "script" ? "args" : kind}`);
  if (asked[0]) {
    const [kind, fields] = asked[0];
    return { kind, ...valuesOf<object>(fields, given) } as Probe;
  }
  if (ttlMs > 0) return { kind: "ttl", ttlMs };
  refuse(
    at,
    "TTL must be > 0 for TTL checks; other checks need http, tcp, udp, grpc, h2ping, args or an alias",
  );
}
