// Consul's service and check definitions, in files and in request bodies. Shapes and names are checked here;
// the agent's registry judges the values.
import type { CheckDefinition, Probe, ServiceDefinition } from "../catalog/definitions.js";
import { defined } from "./document.js";
import {
  type At,
  blocks,
  boolean,
  duration,
  ignored,
  integer,
  isEmpty,
  list,
  map,
  object,
  oneOf,
  type Reader,
  refuse,
  text,
  unsupported,
} from "./shape.js";

export const serviceMesh = unsupported("service mesh (Connect) is not supported");
export const enterprise = unsupported("Consul Enterprise features are not supported");
/** Namespaces and partitions: everything outside Enterprise lives in the one named "default". */
export const defaultTenant: Reader<undefined> = (value, at) =>
  value === "default" ? undefined : enterprise(value, at);

const whole = integer();
const texts = list(text);
const status = oneOf("passing", "warning", "critical");

const checkFields = object(
  {
    id: text,
    name: text,
    notes: text,
    service_id: text,
    token: text,
    status: (value, at) => (value === "" ? undefined : status(value, at)),
    ttl: duration,
    interval: duration,
    timeout: duration,
    http: text,
    method: text,
    header: map(texts),
    body: text,
    disable_redirects: boolean,
    tcp: text,
    tcp_use_tls: boolean,
    udp: text,
    grpc: text,
    grpc_use_tls: boolean,
    h2ping: text,
    h2ping_use_tls: boolean,
    tls_server_name: text,
    tls_skip_verify: boolean,
    args: texts,
    alias_node: text,
    alias_service: text,
    success_before_passing: whole,
    failures_before_warning: whole,
    failures_before_critical: whole,
    deregister_critical_service_after: duration,
    output_max_size: whole,
    shell: ignored,
    script: unsupported('give the command as a list in "args"'),
    docker_container_id: unsupported("Docker checks are not supported: use a script, HTTP or TCP check"),
    os_service: unsupported("OS service checks are not supported: use a script check"),
    namespace: defaultTenant,
    partition: defaultTenant,
  },
  {
    checkid: "id",
    serviceid: "service_id",
    scriptargs: "args",
    script_args: "args",
    tlsskipverify: "tls_skip_verify",
    dockercontainerid: "docker_container_id",
    deregistercriticalserviceafter: "deregister_critical_service_after",
  },
);

function probeOf(check: ReturnType<typeof checkFields>, at: At): Probe {
  const { http, tcp, udp, grpc, h2ping, args, ttl = 0, interval = 0 } = check;
  const periodic = { intervalMs: interval, timeoutMs: check.timeout || undefined };
  const secure = {
    ...periodic,
    tlsSkipVerify: check.tls_skip_verify,
    tlsServerName: check.tls_server_name || undefined,
  };
  const probes: Probe[] = [];
  if (http) {
    const request = {
      method: check.method || undefined,
      header: check.header,
      body: check.body || undefined,
    };
    probes.push({
      kind: "http",
      url: http,
      ...request,
      disableRedirects: check.disable_redirects,
      ...secure,
    });
  }
  if (tcp) probes.push({ kind: "tcp", address: tcp, useTls: check.tcp_use_tls, ...secure });
  if (udp) probes.push({ kind: "udp", address: udp, ...periodic });
  if (grpc) probes.push({ kind: "grpc", target: grpc, useTls: check.grpc_use_tls, ...secure });
  if (h2ping)
    probes.push({ kind: "h2ping", address: h2ping, useTls: check.h2ping_use_tls ?? true, ...secure });
  if (args?.length) probes.push({ kind: "script", args, ...periodic });

  // Clients show and sometimes match these sentences, so they are worded as Consul's are.
  if (interval > 0 && ttl > 0) refuse(at, "Interval and TTL cannot both be specified");
  if (probes[0] && interval <= 0) refuse(at, `Interval must be > 0 for ${probes[0].kind} checks`);
  if (check.alias_node || check.alias_service) {
    if (ttl > 0) refuse(at, "TTL must not be set for Alias checks");
    probes.push({
      kind: "alias",
      node: check.alias_node || undefined,
      service: check.alias_service || undefined,
    });
  }
  if (probes.length > 1)
    refuse(at, `a check is of one kind, and this is ${probes.map(({ kind }) => kind).join(" and ")}`);
  if (probes[0]) return defined(probes[0]);
  if (ttl > 0) return { kind: "ttl", ttlMs: ttl };
  refuse(
    at,
    "TTL must be > 0 for TTL checks; other checks need http, tcp, udp, grpc, h2ping, args or an alias",
  );
}

export const checkDefinition: Reader<CheckDefinition> = (value, at) => {
  const check = checkFields(value, at);
  return defined({
    id: check.id || undefined,
    name: check.name || undefined,
    serviceId: check.service_id || undefined,
    notes: check.notes || undefined,
    status: check.status,
    token: check.token || undefined,
    deregisterCriticalServiceAfterMs: check.deregister_critical_service_after || undefined,
    successBeforePassing: check.success_before_passing || undefined,
    failuresBeforeWarning: check.failures_before_warning || undefined,
    failuresBeforeCritical: check.failures_before_critical || undefined,
    outputMaxSize: check.output_max_size || undefined,
    probe: probeOf(check, at),
  });
};

/** `"Check": {}` is how several clients say that there is none. */
const checkOrNone: Reader<CheckDefinition[]> = (value, at) =>
  isEmpty(value) && isEmpty(checkFields(value, at)) ? [] : [checkDefinition(value, at)];

const taggedAddress = object({ address: text, port: whole });
const checkBlocks = blocks(checkDefinition);

const serviceFields = object({
  name: text,
  id: text,
  tags: texts,
  address: text,
  port: whole,
  meta: map(text),
  tagged_addresses: map((value, at) => ({ address: "", port: 0, ...taggedAddress(value, at) })),
  weights: object({ passing: whole, warning: whole }),
  enable_tag_override: boolean,
  token: text,
  check: checkOrNone,
  checks: checkBlocks,
  locality: ignored,
  kind: (value, at) => (value === "typical" ? undefined : serviceMesh(value, at)),
  proxy: serviceMesh,
  // An empty sidecar_service block does ask for a sidecar.
  connect: object({ native: serviceMesh, sidecar_service: (_value, at) => serviceMesh(true, at) }),
  socket_path: serviceMesh,
  namespace: defaultTenant,
  partition: defaultTenant,
});

export const serviceDefinition: Reader<ServiceDefinition> = (value, at) => {
  const service = serviceFields(value, at);
  if (!service.name) refuse(at, "Missing service name");
  const { check = [], checks = [] } = service;
  // The order decides which check is `service:<id>:1`, and Consul's two decoders differ in it.
  const allChecks = at.dialect === "api" ? [...check, ...checks] : [...checks, ...check];
  const unsetWeight = at.dialect === "api" ? 0 : 1;
  return defined({
    name: service.name,
    id: service.id || undefined,
    tags: service.tags,
    address: service.address || undefined,
    port: service.port,
    meta: service.meta,
    taggedAddresses: service.tagged_addresses,
    weights: service.weights && { passing: unsetWeight, warning: unsetWeight, ...service.weights },
    enableTagOverride: service.enable_tag_override,
    token: service.token || undefined,
    checks: allChecks.length > 0 ? allChecks : undefined,
  });
};

/** The root of a request body, for any reader in shape.ts. */
export const REQUEST_BODY: At = { dialect: "api", path: "" };
