import { TsagentError } from "../runtime/errors.js";
import type { CheckDefinition, NamedCheck, NamedService, Probe, ServiceDefinition } from "./definitions.js";
import { CONSUL_SERVICE, SERF_HEALTH } from "./entries.js";

export const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
const MAX_DEFINITION_BYTES = 128 * 1024;
/** A service goes to the servers in one request with its checks. This leaves half of it for their output. */
const MAX_SERVICE_BYTES = 8 * 1024 * 1024;
/** An allowance for the field names and the short values of one check in a request. */
const CHECK_OVERHEAD_BYTES = 320;
/** Escaped, it still fits in the head of an HTTP request. */
const MAX_ID_BYTES = 16 * 1024;
const MAX_META_PAIRS = 64;
const MAX_META_KEY_LENGTH = 128;
const MAX_META_VALUE_BYTES = 512;
const MAX_WEIGHT = 65535;
const MAX_NAMED_PORTS = 256;
const STATUSES = ["passing", "warning", "critical"];

/** A definition that can never be sent, unlike a limit that may have room again later. */
export class TooLargeError extends TsagentError {
  constructor(subject: string, maxBytes: number) {
    super("LIMIT_EXCEEDED", `${subject} is larger than ${maxBytes} bytes`);
  }
}

function demand(holds: unknown, problem: string): asserts holds {
  if (!holds) throw new TsagentError("INVALID_ARGUMENT", problem);
}

const isWithin = (value: unknown, min: number, max: number): boolean =>
  Number.isInteger(value) && (value as number) >= min && (value as number) <= max;
const isPositive = (value: unknown): boolean => Number.isFinite(value) && (value as number) > 0;
const isRecord = (value: unknown): boolean => typeof value === "object" && !Array.isArray(value);

/** The library's callers have no compiler to stop a wrong type, and the servers would refuse a whole batch for it. */
function demandText(subject: string, fields: Record<string, unknown>): void {
  for (const [field, value] of Object.entries(fields)) {
    demand(value === undefined || typeof value === "string", `${subject}: ${field} must be a string`);
    // The catalog's indexes end a key at NUL, and msgpack would alter a lone surrogate.
    demand(
      !/[\0\p{Cs}]/u.test((value as string) ?? ""),
      `${subject}: ${field} holds a NUL or broken Unicode`,
    );
  }
}

/** What can be registered must be removable, which over HTTP means that its ID can be put in a path. */
function demandAddressable(kind: string, id: string): void {
  demand(id !== "." && id !== "..", `a ${kind} ID cannot be "${id}", which HTTP clients drop from a path`);
  demand(Buffer.byteLength(id) <= MAX_ID_BYTES, `a ${kind} ID cannot be longer than ${MAX_ID_BYTES} bytes`);
}

const sizeOf = (value: object): number => Buffer.byteLength(JSON.stringify(value));

function demandSmall(subject: string, definition: object): void {
  if (sizeOf(definition) > MAX_DEFINITION_BYTES) throw new TooLargeError(subject, MAX_DEFINITION_BYTES);
}

/** The catalog repeats a service's ID, name and tags in each of its checks. */
export function demandSendable(service: NamedService, checks: NamedCheck[]): void {
  const repeatedBytes = CHECK_OVERHEAD_BYTES + sizeOf([service.id, service.name, service.tags]);
  let bytes = sizeOf(service);
  for (const { id, name, notes = "" } of checks)
    bytes += repeatedBytes + Buffer.byteLength(id + name + notes);
  if (bytes <= MAX_SERVICE_BYTES) return;
  const subject = `service ${JSON.stringify(service.id)} with its checks, each of which repeats its tags,`;
  throw new TooLargeError(subject, MAX_SERVICE_BYTES);
}

export function validateStatus(status: unknown): void {
  demand(
    STATUSES.includes(status as string),
    `Invalid check status ${JSON.stringify(status)}: use passing, warning or critical`,
  );
}

/** Consul's rules for node and service metadata. */
export function validateMeta(subject: string, meta: Record<string, string>): void {
  demand(isRecord(meta), `${subject} must map keys to strings`);
  const pairs = Object.entries(meta);
  demand(
    pairs.length <= MAX_META_PAIRS,
    `${subject} cannot contain more than ${MAX_META_PAIRS} key/value pairs`,
  );
  for (const [key, value] of pairs) {
    const pair = `${subject} key ${JSON.stringify(key)}`;
    demand(/^[\w-]+$/.test(key), `${pair} must be made of letters, digits, "-" and "_"`);
    demand(
      key.length <= MAX_META_KEY_LENGTH,
      `${pair} is too long (limit: ${MAX_META_KEY_LENGTH} characters)`,
    );
    demand(!key.startsWith("consul-"), `${pair}: the prefix 'consul-' is reserved for internal use`);
    demandText(pair, { "the value": value ?? null });
    demand(
      Buffer.byteLength(value) <= MAX_META_VALUE_BYTES,
      `${pair}: the value is too long (limit: ${MAX_META_VALUE_BYTES} bytes)`,
    );
  }
}

/** Checks a service and its checks, and fills in their IDs and names as Consul does. */
export function nameService(definition: ServiceDefinition): { service: NamedService; checks: NamedCheck[] } {
  const { checks: inline = [], ...fields } = definition;
  demand(fields.name, "Missing service name");
  const service = { ...fields, id: fields.id || fields.name };
  validateService(service);

  const checks = inline.map((check, at) =>
    nameCheck({
      ...check,
      id: check.id || `service:${service.id}${inline.length > 1 ? `:${at + 1}` : ""}`,
      name: check.name || `Service '${service.name}' check`,
      serviceId: service.id,
      token: service.token || check.token,
    }),
  );
  demand(
    new Set(checks.map((check) => check.id.toLowerCase())).size === checks.length,
    `service ${JSON.stringify(service.id)}: two of its checks have the same ID`,
  );
  demandSendable(service, checks);
  return { service, checks };
}

function validateService(service: NamedService): void {
  const { id, name, address, token, tags = [], port = 0, meta = {}, weights, taggedAddresses = {} } = service;
  const subject = `service ${JSON.stringify(id)}`;
  demandText(subject, { id, name, address, token, socketPath: service.socketPath, ...service.locality });
  demandAddressable("service", id);
  demand(id.toLowerCase() !== CONSUL_SERVICE, `the service ID "${CONSUL_SERVICE}" belongs to the servers`);
  demand(Array.isArray(tags), `${subject}: tags must be a list of strings`);
  for (const tag of tags) demandText(subject, { "a tag": tag ?? null });
  demand(isWithin(port, 0, 65535), `${subject}: the port must be a whole number from 0 to 65535`);
  validateNamedPorts(subject, service);
  demand(
    !["0.0.0.0", "::", "[::]"].includes(address ?? ""),
    `Invalid service address: nobody can reach ${subject} at ${address}`,
  );
  demand(
    typeof (service.enableTagOverride ?? false) === "boolean",
    `${subject}: enableTagOverride must be true or false`,
  );
  demand(
    !weights || (isWithin(weights.passing, 1, MAX_WEIGHT) && isWithin(weights.warning, 0, MAX_WEIGHT)),
    `Invalid Weights: passing must be from 1 to ${MAX_WEIGHT}, and warning from 0 to ${MAX_WEIGHT}`,
  );
  validateMeta("Invalid Service Meta:", meta);
  demand(isRecord(taggedAddresses), `${subject}: taggedAddresses must map names to an address and a port`);
  for (const [tag, tagged] of Object.entries(taggedAddresses)) {
    demand(
      typeof tagged?.address === "string" && isWithin(tagged.port, 0, 65535),
      `${subject}: the tagged address ${JSON.stringify(tag)} needs an address and a port`,
    );
    demandText(subject, { "the name of a tagged address": tag, "a tagged address": tagged.address });
  }
  demandSmall(subject, service);
}

function validateNamedPorts(subject: string, { port, ports = [] }: NamedService): void {
  if (ports.length === 0) return;
  demand(!port, `${subject}: give either port or ports, not both`);
  demand(ports.length <= MAX_NAMED_PORTS, `${subject}: it has more than ${MAX_NAMED_PORTS} named ports`);
  for (const named of ports) {
    demand(named.name.trim(), `${subject}: each of its ports needs a name`);
    demandText(subject, { "the name of a port": named.name });
    demand(
      isWithin(named.port, 1, 65535),
      `${subject}: the port ${JSON.stringify(named.name)} must be a whole number from 1 to 65535`,
    );
  }
  // DNS asks for a port without regard to case.
  const names = new Set(ports.map(({ name }) => name.toLowerCase()));
  demand(names.size === ports.length, `${subject}: two of its ports have the same name`);
  demand(
    ports.filter((named) => named.default).length === 1,
    `${subject}: exactly one of its ports must be the default`,
  );
}

export function nameCheck(definition: CheckDefinition): NamedCheck {
  const name = definition.name || definition.id;
  demand(name, "Missing check name");
  const check = {
    ...definition,
    name,
    id: definition.id || name,
    serviceId: definition.serviceId || undefined,
  };
  const { id, serviceId, notes, token, status } = check;
  const subject = `check ${JSON.stringify(id)}`;
  demandText(subject, { id, name, serviceId, notes, token });
  if (check.probe.kind !== "maintenance") demandAddressable("check", id);
  demand(
    id.toLowerCase() !== SERF_HEALTH.toLowerCase(),
    `the check ID "${SERF_HEALTH}" belongs to the servers`,
  );
  if (status !== undefined) validateStatus(status);
  const counts = [
    "successBeforePassing",
    "failuresBeforeWarning",
    "failuresBeforeCritical",
    "outputMaxSize",
  ] as const;
  for (const field of counts) {
    demand(isWithin(check[field] ?? 0, 0, 2 ** 31), `${subject}: ${field} must be a whole number, 0 or more`);
  }
  demand(
    (check.failuresBeforeWarning ?? 0) <= (check.failuresBeforeCritical ?? 0),
    `${subject}: FailuresBeforeWarning can't be higher than FailuresBeforeCritical`,
  );
  demand(
    Number.isFinite(check.deregisterCriticalServiceAfterMs ?? 0),
    `${subject}: deregisterCriticalServiceAfter must be a duration`,
  );
  validateProbe(`Invalid ${subject}`, check.probe);
  demandSmall(subject, check);
  return check;
}

function validateProbe(subject: string, probe: Probe): void {
  switch (probe.kind) {
    case "maintenance":
      return;
    case "ttl":
      return demand(isPositive(probe.ttlMs), `${subject}: TTL must be > 0 for TTL checks`);
    case "alias":
      demandText(subject, { node: probe.node, service: probe.service });
      return demand(probe.node || probe.service, `${subject}: an alias needs a node or a service`);
    case "script":
      demand(Array.isArray(probe.args) && probe.args[0], `${subject}: a script check needs a command`);
      for (const argument of probe.args) demandText(subject, { "an argument": argument ?? null });
      break;
    default: {
      const target = probe.kind === "http" ? probe.url : probe.kind === "grpc" ? probe.target : probe.address;
      demand(target && typeof target === "string", `${subject}: it has no address to check`);
    }
  }
  demand(isPositive(probe.intervalMs), `${subject}: Interval must be > 0 for ${probe.kind} checks`);
}
