// Checks what a test passes to the cluster.
import type { CheckStatus } from "../catalog/definitions.js";
import { type ServiceEntry, serviceEntry } from "../catalog/entries.js";
import { isRecord } from "../input/document.js";
import { oneOf, type Reader, refuse, text } from "../input/shape.js";
import { readService } from "../library/input/definitions.js";
import { readOptions, type ReadOptions } from "../library/input/options.js";
import { argument, fields, name, setting } from "../library/input/readers.js";
import { CONSUL_VERSION } from "../runtime/version.js";
import type { ServerOptions } from "./server.js";

const NOT_SECURED = "the test cluster has no encryption, TLS or ACLs; leave this out in tests";
const NO_SOCKETS = "an agent of the test cluster opens no socket; leave this out in tests";
/** What a test could believe that it had covered, if the cluster passed over it. */
const REFUSED = {
  encrypt: NOT_SECURED,
  tls: NOT_SECURED,
  autoConfig: NOT_SECURED,
  http: NO_SOCKETS,
  dns: NO_SOCKETS,
};

function matching(pattern: RegExp, expected: string): Reader<string> {
  return (value, at) =>
    pattern.test(text(value, at)) ? (value as string) : refuse(at, `expected ${expected}`);
}

const clusterOptions = fields({
  datacenter: matching(/^[\w-]{1,128}$/, 'letters, digits, "-" and "_"'),
  version: matching(/^\d{1,3}\.\d{1,3}\.\d{1,3}$/, `a release of Consul, such as "${CONSUL_VERSION}"`),
});

export function readClusterOptions(value: unknown): ServerOptions {
  const { datacenter = "dc1", version = CONSUL_VERSION } = clusterOptions(value, setting("options"));
  return { datacenter: datacenter.toLowerCase(), version };
}

export function readAgentOptions(value: unknown): ReadOptions {
  const at = setting("options");
  if (!isRecord(value)) refuse(at, "expected an object");
  const unsupported = (option: string, why: string): never =>
    refuse(setting(`options.${option}`), why, "UNSUPPORTED");
  for (const [option, why] of Object.entries(REFUSED)) if (value[option]) unsupported(option, why);
  const acl = isRecord(value.acl) ? value.acl : {};
  for (const option of ["login", "enabled"]) if (acl[option]) unsupported(`acl.${option}`, NOT_SECURED);
  // The token in the environment belongs to whoever runs the tests.
  return readOptions(value, () => ({}));
}

export const checkStatus = oneOf("passing", "warning", "critical");

const asIs = (value: unknown): unknown => value;
const instanceFields = fields({
  node: name,
  status: checkStatus,
  ...{ name: asIs, id: asIs, address: asIs, port: asIs, ports: asIs, tags: asIs, meta: asIs, weights: asIs },
});

export function readInstance(value: unknown): { service: ServiceEntry; node?: string; status: CheckStatus } {
  const at = argument("instance");
  const { node, status = "passing", ...definition } = instanceFields(value, at);
  return { service: serviceEntry(readService(definition, at).service), node, status };
}
