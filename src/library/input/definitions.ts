// The library's definitions are Consul's in camel case, so once the spelling is checked the API's readers take over.
import type { CheckDefinition, NamedCheck, NamedService } from "../../catalog/definitions.js";
import { nameCheck, nameService } from "../../catalog/validate.js";
import { toNanoseconds } from "../../codec/duration.js";
import { checkDefinition, serviceDefinition } from "../../input/definitions.js";
import { each, integer, list, type Reader, refuse } from "../../input/shape.js";
import type { CheckFunction } from "../function-check.js";
import { argument, callback, fields, milliseconds, positiveMilliseconds } from "./readers.js";

const DEFAULT_TIMEOUT_MS = 10_000;
/** How late a function's result may be before the application counts as stalled. */
const STALL_GRACE_MS = 1_000;

export interface ReadCheck<Definition = NamedCheck> {
  definition: Definition;
  function?: CheckFunction;
}

export interface ReadService {
  service: NamedService;
  checks: ReadCheck[];
}

const passedOn = ((value) => value) as Reader<undefined>;
const nanoseconds: Reader<bigint> = (value, at) => toNanoseconds(milliseconds(value, at));

const checkFields = fields({
  ...each("id name notes token status outputMaxSize", passedOn),
  ...each("successBeforePassing failuresBeforeWarning failuresBeforeCritical", passedOn),
  ...each("http method header body disableRedirects tcp tcpUseTls udp grpc grpcUseTls", passedOn),
  ...each("h2ping h2pingUseTls tlsServerName tlsSkipVerify args aliasNode aliasService", passedOn),
  deregisterCriticalServiceAfter: nanoseconds,
  ttl: nanoseconds,
  interval: positiveMilliseconds,
  timeout: positiveMilliseconds,
  run: callback<CheckFunction["run"]>,
});

const KINDS = ["ttl", "run", "http", "tcp", "udp", "grpc", "h2ping", "args", "aliasNode", "aliasService"];

const check: Reader<ReadCheck<CheckDefinition>> = (value, at) => {
  const given = checkFields(value, at);
  const { run, interval: intervalMs, timeout, ...rest } = given;
  const kinds = KINDS.filter((kind) => kind in given);
  if (kinds.length === 0) refuse(at, `a check needs one of ${KINDS.join(", ")}`);
  if (!run) {
    const times = { interval: toNanoseconds(intervalMs ?? 0), timeout: toNanoseconds(timeout ?? 0) };
    return { definition: checkDefinition({ ...rest, ...times }, at) };
  }
  if (kinds.length > 1) refuse(at, `a check is of one kind, and this has ${kinds.join(" and ")}`);
  if (!intervalMs) refuse(at, "a check with run needs an interval");
  const timeoutMs = timeout ?? Math.min(intervalMs, DEFAULT_TIMEOUT_MS);
  // To the agent it is a TTL check, which lapses if this thread stops reporting.
  const ttl = toNanoseconds(intervalMs + timeoutMs + STALL_GRACE_MS);
  return { definition: checkDefinition({ ...rest, ttl }, at), function: { run, intervalMs, timeoutMs } };
};

const weightFields = fields({ passing: integer(), warning: integer() });

const serviceFields = fields({
  ...each("name id port address tags meta taggedAddresses enableTagOverride token", passedOn),
  weights: (value, at) => ({ passing: 1, warning: 1, ...weightFields(value, at) }),
  check,
  checks: list(check),
});

export function readService(value: unknown): ReadService {
  const at = argument("service");
  const { check, checks = [], ...rest } = serviceFields(value, at);
  const given = check ? [check, ...checks] : checks;
  const named = nameService({
    ...serviceDefinition(rest, at),
    checks: given.map(({ definition }) => definition),
  });
  return {
    service: named.service,
    checks: named.checks.map((definition, index) => ({ ...given[index], definition })),
  };
}

export function readCheck(value: unknown): ReadCheck {
  const given = check(value, argument("check"));
  return { ...given, definition: nameCheck(given.definition) };
}
