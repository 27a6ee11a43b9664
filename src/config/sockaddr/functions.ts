// What a template can call: go-sockaddr's functions, and those of Go's own that conditions need.
import type { InterfaceAddress } from "../interfaces.js";
import * as lists from "./interface-lists.js";
import { fail } from "./syntax.js";

export type Value = string | number | boolean | InterfaceAddress | InterfaceAddress[];

export interface TemplateFunction {
  /** How many arguments it takes, the piped one included. Undefined for one or more. */
  arity?: number;
  /** `all` is this machine's addresses. */
  run(args: Value[], all: InterfaceAddress[]): Value;
}

export function isTrue(value: Value): boolean {
  return Array.isArray(value) ? value.length > 0 : Boolean(value);
}

export function printed(value: Value): string {
  return typeof value === "object" ? fail('the result is interfaces. Add | attr "address"') : String(value);
}

function mismatch(expected: string, value: Value): never {
  const single = typeof value === "object" ? "one interface" : JSON.stringify(value);
  fail(`expected ${expected}, got ${Array.isArray(value) ? "interfaces" : single}`);
}

const text = (value: Value): string => (typeof value === "string" ? value : mismatch("text", value));
const whole = (value: Value): number => (typeof value === "number" ? value : mismatch("a number", value));
const scalar = (value: Value): string | number | boolean =>
  typeof value === "object" ? mismatch("text or a number", value) : value;
const oneOrMore = (value: Value): InterfaceAddress[] =>
  typeof value === "object" ? [value].flat() : mismatch("interfaces", value);

export function interfaces(value: Value): InterfaceAddress[] {
  return Array.isArray(value) ? value : mismatch("interfaces", value);
}

/** A function whose arguments are checked by `readers`, one each. */
function taking<Args extends unknown[]>(
  readers: { [Index in keyof Args]: (value: Value) => Args[Index] },
  run: (...args: Args) => Value,
): TemplateFunction {
  return {
    arity: readers.length,
    run: (args) => run(...(readers.map((read, index) => read(args[index]!)) as Args)),
  };
}

function source(run: (all: InterfaceAddress[]) => Value): TemplateFunction {
  return { arity: 0, run: (_args, all) => run(all) };
}

function namedSource(run: (named: InterfaceAddress[]) => Value): TemplateFunction {
  const isNamed = (name: Value): lists.Test => lists.selector("name", text(name));
  return { arity: 1, run: ([name], all) => run(lists.sorted(all.filter(isNamed(name!)), "type,size")) };
}

const first = (addresses: InterfaceAddress[], name?: string): string =>
  lists.attributes(addresses, name)[0] ?? "";
const spaced = (addresses: InterfaceAddress[]): string => lists.attributes(addresses).join(" ");

function order(left: Value, right: Value): number {
  if (typeof scalar(left) !== typeof scalar(right)) mismatch("two values of one type", right);
  return Number(left > right) - Number(left < right);
}

const comparison = (holds: (order: number) => boolean): TemplateFunction =>
  taking([scalar, scalar], (left, right) => holds(order(left, right)));

function printf([format, ...args]: Value[]): string {
  return text(format!).replace(/%(.?)/gs, (_, verb: string) => {
    if (verb === "%") return "%";
    if (!/[sdv]/.test(verb)) fail("printf knows only %s, %d and %v");
    return printed(args.shift() ?? fail("printf has too few arguments"));
  });
}

export const FUNCTIONS: Record<string, TemplateFunction> = {
  GetAllInterfaces: source((all) => all),
  GetDefaultInterfaces: source((all) => all.filter((entry) => entry.isDefault)),
  GetPrivateInterfaces: source(lists.privateOnes),
  GetPublicInterfaces: source(lists.publicOnes),
  GetPrivateIP: source((all) => first(lists.privateOnes(all))),
  GetPrivateIPs: source((all) => spaced(lists.privateOnes(all))),
  GetPublicIP: source((all) => first(lists.publicOnes(all))),
  GetPublicIPs: source((all) => spaced(lists.publicOnes(all))),
  GetInterfaceIP: namedSource((named) => first(named.filter(lists.isForwardable))),
  GetInterfaceIPs: namedSource(spaced),

  include: taking([text, text, interfaces], (name, wanted, input) => lists.included(input, name, wanted)),
  exclude: taking([text, text, interfaces], (name, unwanted, input) =>
    input.filter(lists.not(lists.selector(name, unwanted))),
  ),
  sort: taking([text, interfaces], (keys, input) => lists.sorted(input, keys)),
  limit: taking([whole, interfaces], (most, input) => input.slice(0, most)),
  offset: taking([whole, interfaces], (skipped, input) => input.slice(skipped)),
  unique: taking([text, interfaces], (name, input) => {
    const values = lists.attributes(input, name);
    return input.filter((_, index) => values[index] !== values[index - 1]);
  }),
  math: taking([text, text, interfaces], (base, amount, input) => lists.shifted(input, base, amount)),
  attr: taking([text, oneOrMore], (name, input) => first(input, name)),
  join: taking([text, text, interfaces], (name, separator, input) =>
    lists.attributes(input, name).join(separator),
  ),

  and: { run: (args) => args.find((value) => !isTrue(value)) ?? args.at(-1)! },
  or: { run: (args) => args.find(isTrue) ?? args.at(-1)! },
  not: { arity: 1, run: ([value]) => !isTrue(value!) },
  eq: { run: ([left, ...others]) => others.some((right) => order(left!, right) === 0) },
  ne: comparison((order) => order !== 0),
  lt: comparison((order) => order < 0),
  le: comparison((order) => order <= 0),
  gt: comparison((order) => order > 0),
  ge: comparison((order) => order >= 0),
  len: { arity: 1, run: ([value]) => (typeof value === "string" ? value : interfaces(value!)).length },
  index: taking([interfaces, whole], (input, at) => input[at] ?? fail(`index ${at} is out of range`)),
  printf: { run: printf },
};
