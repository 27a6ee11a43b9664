// The part of the option tables that the library needs. The build puts this module's value in place of its code, so
// that an application carries no config keys, flags or help text.
import { AGENT_OPTIONS } from "../../options/agent.js";
import type { Declaration } from "../../options/declaration.js";
import { DNS_OPTIONS, HTTP_OPTIONS } from "../../options/listeners.js";

const TABLES = { agent: AGENT_OPTIONS, http: HTTP_OPTIONS, dns: DNS_OPTIONS };

type Rows = { [Part in keyof typeof TABLES]: (typeof TABLES)[Part][keyof (typeof TABLES)[Part]] };
export type LibraryRow = Extract<Rows[keyof Rows], { library: string }>;

/** By its name in the library: the option's type, and its path in the engine's setup. */
export const DECLARED_OPTIONS = Object.fromEntries(
  Object.entries(TABLES).flatMap(([part, table]) =>
    Object.entries<Declaration>(table)
      .filter(([, { library }]) => library)
      .map(([path, { library, type }]) => [library, [type, `${part}.${path}`]]),
  ),
) as Record<string, [type: LibraryRow["type"], path: string]>;
