// Services and checks as the library spells them, which adds checks that are functions.
import type { CheckDefinition, NamedCheck, NamedService } from "../../catalog/definitions.js";
import { nameCheck, nameService } from "../../catalog/validate.js";
import { assembleCheck, assembleService, type Given } from "../../input/assemble-definitions.js";
import { ALL_CHECK_FIELDS, type Field, SERVICE_FIELDS } from "../../input/definition-fields.js";
import { duration, integer, isEmpty, list, type Reader, refuse } from "../../input/shape.js";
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

/** A number is milliseconds here, where a request body would mean nanoseconds. Null counts as absent. */
function readersOf(declared: Field[]): Record<never, never> {
  const readers: Record<string, Reader<unknown>> = {};
  for (const { library, read } of declared) {
    const reader = read === duration ? milliseconds : read;
    if (library) readers[library] = (value, at) => (value === null ? undefined : reader(value, at));
  }
  return readers;
}

function byName(values: Record<string, unknown>): Given {
  return ({ library }) => (library ? values[library] : undefined);
}

const checkFields = fields({
  ...readersOf(ALL_CHECK_FIELDS),
  interval: positiveMilliseconds,
  timeout: positiveMilliseconds,
  run: callback<CheckFunction["run"]>,
});

const KINDS = [
  ...ALL_CHECK_FIELDS.filter(({ setsKind }) => setsKind).map(({ library }) => `${library}`),
  "run",
];

const check: Reader<ReadCheck<CheckDefinition>> = (value, at) => {
  const given = checkFields(value, at);
  const { run, interval: intervalMs, timeout, ...rest } = given;
  const kinds = KINDS.filter((kind) => (kind === "run" ? run : !isEmpty(given[kind as keyof typeof given])));
  if (kinds.length === 0) refuse(at, `a check needs one of ${KINDS.join(", ")}`);
  const isAlias = kinds.every((kind) => kind.startsWith("alias"));
  if (kinds.length > 1 && !isAlias) refuse(at, `a check is of one kind, and this has ${kinds.join(" and ")}`);
  if (!run) return { definition: assembleCheck(byName(given), at) };
  if (!intervalMs) refuse(at, "a check with run needs an interval");
  const timeoutMs = timeout ?? Math.min(intervalMs, DEFAULT_TIMEOUT_MS);
  // To the agent it is a TTL check, which lapses if this thread stops reporting.
  const ttl = intervalMs + timeoutMs + STALL_GRACE_MS;
  return {
    definition: assembleCheck(byName({ ...rest, ttl }), at),
    function: { run, intervalMs, timeoutMs },
  };
};

const weightFields = fields({ passing: integer(), warning: integer() });

const serviceFields = fields({
  ...readersOf(Object.values(SERVICE_FIELDS)),
  weights: (value, at) => ({ passing: 1, warning: 1, ...weightFields(value, at) }),
  check,
  checks: list(check),
});

export function readService(value: unknown, at = argument("service")): ReadService {
  const { check, checks = [], ...rest } = serviceFields(value, at);
  const given = check ? [check, ...checks] : checks;
  const named = nameService({
    ...assembleService(byName(rest), at),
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
