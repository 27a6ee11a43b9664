import type { NamedPort } from "../rpc/types.js";

export interface Ported {
  Port?: number;
  Ports?: NamedPort[] | null;
}

/** The port to use when none is asked for by name. The servers leave it at 0 for a service with named ports. */
export function mainPort(port: number, named: readonly NamedPort[] | null | undefined): number {
  return port || (named?.find(({ Default }) => Default)?.Port ?? 0);
}

/** 0 if the service has no such port. `name` is in lower case, as DNS has it. */
export function portNamed({ Ports }: Ported, name: string): number {
  return Ports?.find(({ Name }) => Name.toLowerCase() === name)?.Port ?? 0;
}

/**
 * A service as the servers should get it. Those that know named ports take them in place of `Port`.
 * Older ones would drop them and list port 0, so they get the default one.
 */
export function withStorablePorts<Service extends Ported>(service: Service, storesNames: boolean): Service {
  if (!service.Ports?.length) return service;
  if (storesNames) return { ...service, Port: 0 };
  return { ...service, Port: mainPort(service.Port ?? 0, service.Ports), Ports: undefined };
}
