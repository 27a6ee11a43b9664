// An option is declared once, as a row in a table. Config keys, flags, the library's options and the warning after a
// reload are all made from the rows. CONTRIBUTING.md says how to add one.
import type { AgentOptions } from "../agent/options.js";
import type { CheckDefinition, ServiceDefinition } from "../catalog/definitions.js";
import type { SecretFile } from "../runtime/secrets.js";

/** The readers, by name. Each front end has its own of each: a config file's IP may be a template, for one. */
export interface ValueTypes {
  boolean: boolean;
  /** Not empty. */
  name: string;
  domain: string;
  path: string;
  texts: string[];
  textMap: Record<string, string>;
  /** From 0. */
  count: number;
  /** From 1. */
  positive: number;
  /** A count for which a config file's 0 means the default. */
  limit: number;
  /** For each second, above 0. A config file's 0 or less means no limit. */
  rate: number;
  port: number;
  /** Milliseconds, from 0. */
  duration: number;
  /** Milliseconds, above 0. A config file's 0 means the default. */
  period: number;
  /** A period for which a config file's 0 or less means the default. */
  timeout: number;
  durationMap: Record<string, number>;
  ip: string;
  ips: string[];
  /** An IP with an optional port. */
  advertised: string;
  /** An IP, for which a config file's template that matches nothing means the default. */
  advertisedIp: string;
  /** IPs or DNS names, each with an optional port. */
  peers: string[];
  /** Peers, and `provider=` or `exec=` strings. */
  joinEntries: string[];
  networks: string[];
  gossipKeys: string[];
  keyFile: SecretFile<string[]>;
  token: string;
  tokenFile: SecretFile<string>;
  tlsVersion: "TLSv1.2" | "TLSv1.3";
  /** In OpenSSL's notation. */
  ciphers: string;
  downPolicy: "extend-cache" | "deny" | "allow";
  aclPolicy: "allow" | "deny";
  recursorStrategy: "sequential" | "random";
  /** Given as a boolean. */
  localScripts: NonNullable<AgentOptions["scriptChecks"]>;
  services: ServiceDefinition[];
  checks: CheckDefinition[];
}

export interface OptionFlag {
  /** `pool`: every command that joins. `agent`: those that run a whole agent. `consul`: `tsagent agent` alone. */
  scope: "pool" | "agent" | "consul";
  /** `name` for a switch, `name <value>`, or `name <value>...` if it may be repeated. */
  usage: string;
  help: string;
}

/** Every column is required, so that a front end is left out only by saying `false`. */
export interface Declaration<Type extends string = keyof ValueTypes> {
  type: Type;
  /** In a config file, with dots between its parts. */
  key: string | false;
  /** Stands for `key`, and is checked and merged as that is. */
  flag: OptionFlag | false;
  /** In the options of `startAgent`, with dots between its parts. */
  library: string | false;
  /** Whether a reload applies it. If not, a change gets a warning that names `key`. */
  reloads: boolean;
}

/** A row for each field of `Options`, by its dotted path, whose reader gives that field's type. */
export type TableOf<Options> = RowsFor<Leaves<Options>>;

type RowsFor<Leaf> = {
  [Path in Leaf extends { path: infer Each extends string } ? Each : never]: Declaration<
    TypeGiving<Leaf extends { path: Path; value: infer Value } ? Value : never>
  >;
};

type TypeGiving<Value> = {
  [Type in keyof ValueTypes]: ValueTypes[Type] extends Value ? Type : never;
}[keyof ValueTypes];

/** The fields of `Options` at any depth. Lists, maps and secret files count as one value. */
type Leaves<Options, Prefix extends string = ""> = {
  [Name in keyof Options & string]-?: IsGroup<NonNullable<Options[Name]>> extends true
    ? Leaves<NonNullable<Options[Name]>, `${Prefix}${Name}.`>
    : { path: `${Prefix}${Name}`; value: NonNullable<Options[Name]> };
}[keyof Options & string];

type IsGroup<Value> = [Value] extends [string | number | boolean | readonly unknown[] | SecretFile<unknown>]
  ? false
  : string extends keyof Value
    ? false
    : true;

export function flag(scope: OptionFlag["scope"], usage: string, help: string): OptionFlag {
  return { scope, usage, help };
}
