import type { ServiceHealth } from "../../rpc/types.js";
import { applyFilter, type FieldType } from "./compile.js";

const TEXTS_BY_KEY: FieldType = { "*": "text" };

/** The selectors that mean the same to us as to every server. */
const INSTANCE_FIELDS: FieldType = {
  Node: { ID: "text", Node: "text", Address: "text", Datacenter: "text", Meta: TEXTS_BY_KEY },
  Service: {
    ID: "text",
    Service: "text",
    Kind: "text",
    Address: "text",
    Port: "integer",
    Tags: "texts",
    Meta: TEXTS_BY_KEY,
  },
};

/** False leaves the filter to the servers, which also word the error for a bad one. */
export function canFilterInstances(source: string | undefined): boolean {
  try {
    filterInstances(source, []);
  } catch {
    return false;
  }
  // Go's regular expressions are not quite JavaScript's.
  return !source?.includes("matches");
}

export function filterInstances(source: string | undefined, instances: ServiceHealth[]): ServiceHealth[] {
  return applyFilter(source, INSTANCE_FIELDS, instances);
}
