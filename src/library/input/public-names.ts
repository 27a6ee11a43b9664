// Compiled, and never loaded: it holds the public types to the declarations. A name that only one side has is an error here.
import type { CHECK_FIELDS, PROBE_FIELDS, SERVICE_FIELDS } from "../../input/definition-fields.js";
import type { AgentOptions, Logger } from "../types/options.js";
import type { CheckDefinition, ServiceDefinition } from "../types/services.js";
import type { LibraryRow } from "./declared-options.js";
import type { OWN_OPTIONS } from "./options.js";

/** The compiler's message shows the names that are left over. */
type None<Names extends never> = Names;
type OnlyInOne<Left, Right> = Exclude<Left, Right> | Exclude<Right, Left>;

/** The dotted names at which `Value` takes something other than a group of further options. */
type Names<Value, Path extends string = ""> = Value extends
  string | number | boolean | readonly unknown[] | Logger
  ? Path
  : string extends keyof Value
    ? Path
    : {
        [Key in keyof Value & string]-?: Names<
          NonNullable<Value[Key]>,
          Path extends "" ? Key : `${Path}.${Key}`
        >;
      }[keyof Value & string];

type LibraryNames<Table> =
  Table extends Record<string, { library: infer Name }> ? Exclude<Name, false> : never;
type CheckTables = typeof CHECK_FIELDS | (typeof PROBE_FIELDS)[keyof typeof PROBE_FIELDS];

export type Options = None<OnlyInOne<Names<AgentOptions>, LibraryRow["library"] | keyof typeof OWN_OPTIONS>>;
export type ServiceFields = None<
  OnlyInOne<keyof ServiceDefinition, LibraryNames<typeof SERVICE_FIELDS> | "check" | "checks">
>;
export type CheckFields = None<OnlyInOne<keyof CheckDefinition, LibraryNames<CheckTables> | "run">>;
