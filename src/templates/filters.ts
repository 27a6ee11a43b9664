import { isIPv6 } from "node:net";
import { type FilterImplOptions, type Liquid, LiquidError, TypeGuards } from "liquidjs";
import type { Scope } from "./scope.js";

type Handler = Extract<FilterImplOptions, (...args: never[]) => unknown>;

/** Each parses an argument as a field's path, and has a twin ending in `_exp` that parses one as an expression. */
const SELECTING_FILTERS = ["where", "reject", "group_by", "has", "find", "find_index"];

export function addFilters(liquid: Liquid): void {
  liquid.registerFilter("host_port", hostPort);
  liquid.registerFilter("shell_quote", shellQuote);
  for (const name of SELECTING_FILTERS) {
    const [byField, byExpression] = [name, `${name}_exp`].map((each) =>
      withOuterLine(keepingSamples(name, liquid.filters[each] as Handler)),
    );
    liquid.registerFilter(name, byField!);
    liquid.registerFilter(`${name}_exp`, withLiteralExpression(`${name}_exp`, byExpression!));
  }
}

/** Consul takes any text as a service's address, so it is checked before it goes into a file unquoted. */
function hostPort(instance: unknown, otherPort?: unknown): string {
  const { address, port: ownPort } = (instance ?? {}) as { address?: unknown; port?: unknown };
  if (typeof address !== "string") throw new Error("host_port takes an instance, as in {{ i | host_port }}");
  const port = String(otherPort ?? ownPort);
  if (!/^\d{1,5}$/.test(port)) throw new Error("host_port was given a port that is not a number");
  if (isIPv6(address)) return `[${address}]:${port}`;
  if (/^\w[\w.-]*$/.test(address)) return `${address}:${port}`;
  throw new Error(`${JSON.stringify(address.slice(0, 100))} is not an IP address or a host name`);
}

function shellQuote(value: unknown): string {
  return `'${String(value ?? "").replaceAll("'", "'\\''")}'`;
}

/** Liquid would count an error's line from the start of the argument. A bare error gets the line of its tag. */
function withOuterLine(filter: Handler): Handler {
  return function* (value, ...args): Generator {
    try {
      return yield filter.call(this, value, ...args);
    } catch (error) {
      throw error instanceof LiquidError ? (error.originalError ?? new Error(error.message)) : error;
    }
  };
}

/** In a trial the samples always match, so that what is done with them is tried too. */
function keepingSamples(name: string, filter: Handler): Handler {
  return function* (value, ...args): Generator {
    const selected: unknown = yield filter.call(this, value, ...args);
    if (!(this.context as Scope).isTrial || !Array.isArray(value)) return selected;
    if (name === "where" || name === "reject") return value;
    return name === "find" ? value[0] : selected;
  };
}

/** `where_exp` and its kin evaluate their second argument, which must therefore never come from the catalog. */
function withLiteralExpression(name: string, filter: Handler): Handler {
  return function (value, ...args) {
    if (!TypeGuards.isQuotedToken(this.token.args[1]))
      throw new Error(`the expression of ${name} must be written in the template, in quotes`);
    return filter.call(this, value, ...args);
  };
}
