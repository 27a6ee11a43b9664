// Each field of a service or a check, declared once. The tables are typed by the core's definitions, so a field that
// is missing here does not compile. A reload applies all of them, and none has a flag of its own.
import type { CheckDefinition, Probe, ServiceDefinition } from "../catalog/definitions.js";
import { blocks, boolean, duration, integer, list, map, object, oneOf, type Reader, text } from "./shape.js";

export interface Field<Value = unknown> {
  read: Reader<Value | undefined>;
  /** In a config file. A request body has it in any case, with or without the underscores. */
  key: string;
  /** In the library, or false if the library does not take it. */
  library: string | false;
  /** Whether giving it is what makes a check one of this kind. */
  setsKind?: true;
  default?: Value;
}

export type FieldsOf<Definition> = { [Name in keyof Definition]-?: Field<NonNullable<Definition[Name]>> };

const whole = integer();
const texts = list(text);
const statusName = oneOf("passing", "warning", "critical");
const status: Reader<CheckDefinition["status"]> = (value, at) =>
  value === "" ? undefined : statusName(value, at);

const addressKeys = object({ address: text, port: whole });
const taggedAddresses = map((value, at) => ({ address: "", port: 0, ...addressKeys(value, at) }));

const portKeys = object({ name: text, port: whole, default: boolean });
const ports = blocks((value, at) => ({ name: "", port: 0, ...portKeys(value, at) }));
const locality = object({ region: text, zone: text });

const weightKeys = object({ passing: whole, warning: whole });
const weights: Reader<ServiceDefinition["weights"]> = (value, at) => {
  // Consul's two decoders differ in what a weight is that was left out.
  const unset = at.dialect === "api" ? 0 : 1;
  return { passing: unset, warning: unset, ...weightKeys(value, at) };
};

export const SERVICE_FIELDS = {
  name: { read: text, key: "name", library: "name" },
  id: { read: text, key: "id", library: "id" },
  tags: { read: texts, key: "tags", library: "tags" },
  address: { read: text, key: "address", library: "address" },
  port: { read: whole, key: "port", library: "port" },
  ports: { read: ports, key: "ports", library: "ports" },
  socketPath: { read: text, key: "socket_path", library: "socketPath" },
  locality: { read: locality, key: "locality", library: "locality" },
  meta: { read: map(text), key: "meta", library: "meta" },
  taggedAddresses: { read: taggedAddresses, key: "tagged_addresses", library: "taggedAddresses" },
  weights: { read: weights, key: "weights", library: "weights" },
  enableTagOverride: { read: boolean, key: "enable_tag_override", library: "enableTagOverride" },
  token: { read: text, key: "token", library: "token" },
} as const satisfies FieldsOf<Omit<ServiceDefinition, "checks">>;

/** What every kind of check has. */
export const CHECK_FIELDS = {
  id: { read: text, key: "id", library: "id" },
  name: { read: text, key: "name", library: "name" },
  serviceId: { read: text, key: "service_id", library: false },
  notes: { read: text, key: "notes", library: "notes" },
  status: { read: status, key: "status", library: "status" },
  token: { read: text, key: "token", library: "token" },
  deregisterCriticalServiceAfterMs: {
    read: duration,
    key: "deregister_critical_service_after",
    library: "deregisterCriticalServiceAfter",
  },
  successBeforePassing: { read: whole, key: "success_before_passing", library: "successBeforePassing" },
  failuresBeforeWarning: { read: whole, key: "failures_before_warning", library: "failuresBeforeWarning" },
  failuresBeforeCritical: { read: whole, key: "failures_before_critical", library: "failuresBeforeCritical" },
  outputMaxSize: { read: whole, key: "output_max_size", library: "outputMaxSize" },
} as const satisfies FieldsOf<Omit<CheckDefinition, "probe">>;

export const PERIODIC_FIELDS = {
  intervalMs: { read: duration, key: "interval", library: "interval" },
  timeoutMs: { read: duration, key: "timeout", library: "timeout" },
} as const;

const TLS_FIELDS = {
  tlsSkipVerify: { read: boolean, key: "tls_skip_verify", library: "tlsSkipVerify" },
  tlsServerName: { read: text, key: "tls_server_name", library: "tlsServerName" },
} as const;

/** Only the agent itself makes a maintenance check. */
type GivenProbe = Exclude<Probe, { kind: "maintenance" }>;

export const PROBE_FIELDS = {
  ttl: {
    ttlMs: { read: duration, key: "ttl", library: "ttl", setsKind: true },
  },
  http: {
    url: { read: text, key: "http", library: "http", setsKind: true },
    method: { read: text, key: "method", library: "method" },
    header: { read: map(texts), key: "header", library: "header" },
    body: { read: text, key: "body", library: "body" },
    disableRedirects: { read: boolean, key: "disable_redirects", library: "disableRedirects" },
    ...PERIODIC_FIELDS,
    ...TLS_FIELDS,
  },
  tcp: {
    address: { read: text, key: "tcp", library: "tcp", setsKind: true },
    useTls: { read: boolean, key: "tcp_use_tls", library: "tcpUseTls" },
    ...PERIODIC_FIELDS,
    ...TLS_FIELDS,
  },
  udp: {
    address: { read: text, key: "udp", library: "udp", setsKind: true },
    ...PERIODIC_FIELDS,
  },
  grpc: {
    target: { read: text, key: "grpc", library: "grpc", setsKind: true },
    useTls: { read: boolean, key: "grpc_use_tls", library: "grpcUseTls" },
    ...PERIODIC_FIELDS,
    ...TLS_FIELDS,
  },
  script: {
    args: { read: texts, key: "args", library: "args", setsKind: true },
    ...PERIODIC_FIELDS,
  },
  h2ping: {
    address: { read: text, key: "h2ping", library: "h2ping", setsKind: true },
    useTls: { read: boolean, key: "h2ping_use_tls", library: "h2pingUseTls", default: true },
    ...PERIODIC_FIELDS,
    ...TLS_FIELDS,
  },
  alias: {
    node: { read: text, key: "alias_node", library: "aliasNode", setsKind: true },
    service: { read: text, key: "alias_service", library: "aliasService", setsKind: true },
  },
} as const satisfies { [Each in GivenProbe as Each["kind"]]: FieldsOf<Omit<Each, "kind">> };

/** The fields of every kind of check. Those that kinds share are repeated. */
export const ALL_CHECK_FIELDS: Field[] = [CHECK_FIELDS, ...Object.values(PROBE_FIELDS)].flatMap((table) =>
  Object.values(table),
);
