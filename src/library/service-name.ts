import type { Instance } from "./types/data.js";

const SERVICE_NAME = new RegExp(
  String.raw`^(?:(?<tag>.+)\.)?(?<service>[^.]+)\.service` +
    String.raw`(?:\.(?<portName>[^.]+)\.port)?` +
    String.raw`(?:\.(?<peer>[^.]+)\.peer|\.(?<datacenter>[^.]+)(?:\.dc)?)?$`,
);

export interface ServiceName {
  service: string;
  scope: { tags?: string[]; datacenter?: string; peer?: string };
  portName?: string;
}

/** A domain as it is compared: in lower case, with no dot at either end. */
export function bareDomain(domain: string): string {
  return domain.toLowerCase().replace(/^\.|\.$/g, "");
}

/** Reads `[<tag>.]<service>.service[.<port>.port][.<datacenter>[.dc] | .<peer>.peer].<domain>`. Any other name is undefined. */
export function parseServiceName(hostname: string, domain: string): ServiceName | undefined {
  const name = hostname.toLowerCase().replace(/\.$/, "");
  if (!name.endsWith(`.${domain}`)) return undefined;
  const parts = SERVICE_NAME.exec(name.slice(0, -domain.length - 1))?.groups;
  if (!parts) return undefined;
  const { service, tag, datacenter, peer, portName } = parts;
  return { service: service!, scope: { tags: tag ? [tag] : undefined, datacenter, peer }, portName };
}

/** 0 if the instance has no such port. A host name has no case, so neither has `portName`. */
export function namedPort({ ports }: Instance, portName: string): number {
  return Object.entries(ports).find(([name]) => name.toLowerCase() === portName)?.[1] ?? 0;
}
