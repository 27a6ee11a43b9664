import type { NamedPort } from "../rpc/types.js";

/** The port to use when none is asked for by name. The servers leave it at 0 for a service with named ports. */
export function mainPort(port: number, named: readonly NamedPort[] | null | undefined): number {
  return port || (named?.find(({ Default }) => Default)?.Port ?? 0);
}
