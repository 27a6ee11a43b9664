// Consul's service and check definitions, as config files and request bodies spell them.
import type { CheckDefinition, ServiceDefinition } from "../catalog/definitions.js";
import { assembleCheck, assembleService, type Given } from "./assemble-definitions.js";
import { ALL_CHECK_FIELDS, type Field, SERVICE_FIELDS } from "./definition-fields.js";
import { type At, blocks, ignored, isEmpty, object, type Reader, unsupported } from "./shape.js";

/** The root of a request body, for any reader in shape.ts. */
export const REQUEST_BODY: At = { dialect: "api", path: "", nullIsZero: true };

export const serviceMesh = unsupported("service mesh (Connect) is not supported");
export const enterprise = unsupported("Consul Enterprise features are not supported");
/** Namespaces and partitions: everything outside Enterprise lives in the one named "default". */
export const defaultTenant: Reader<undefined> = (value, at) =>
  value === "default" ? undefined : enterprise(value, at);

function readersOf(fields: Field[]): Record<never, never> {
  return Object.fromEntries(fields.map(({ key, read }) => [key, read]));
}

function byKey(values: Record<string, unknown>): Given {
  return ({ key }) => values[key];
}

const checkKeys = object<Record<string, Reader<unknown>>>(
  {
    ...readersOf(ALL_CHECK_FIELDS),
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

export const checkDefinition: Reader<CheckDefinition> = (value, at) =>
  assembleCheck(byKey(checkKeys(value, at)), at);

/** `"Check": {}` is how several clients say that there is none. */
const checkOrNone: Reader<CheckDefinition[]> = (value, at) =>
  isEmpty(value) && isEmpty(checkKeys(value, at)) ? [] : [checkDefinition(value, at)];

const serviceKeys = object({
  ...readersOf(Object.values(SERVICE_FIELDS)),
  check: checkOrNone,
  checks: blocks(checkDefinition),
  kind: (value, at) => (value === "typical" ? undefined : serviceMesh(value, at)),
  proxy: serviceMesh,
  // An empty sidecar_service block does ask for a sidecar.
  connect: object({ native: serviceMesh, sidecar_service: (_value, at) => serviceMesh(true, at) }),
  namespace: defaultTenant,
  partition: defaultTenant,
});

export const serviceDefinition: Reader<ServiceDefinition> = (value, at) => {
  const { check = [], checks = [], ...values } = serviceKeys(value, at);
  const service = assembleService(byKey(values), at);
  // The order decides which check is `service:<id>:1`, and Consul's two decoders differ in it.
  const allChecks = at.dialect === "api" ? [...check, ...checks] : [...checks, ...check];
  if (allChecks.length > 0) service.checks = allChecks;
  return service;
};
