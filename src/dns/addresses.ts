import { mainPort } from "../catalog/ports.js";
import type { Node, ServiceHealth } from "../rpc/types.js";
import { canonicalIp, ipFamily } from "../runtime/address.js";
import { type DnsRecord, isEncodable, Type } from "./wire/records.js";

/** How to choose among the addresses that the catalog holds for one node or service. */
export interface View {
  /** The question's type. */
  type: number;
  /** Whether to prefer WAN addresses, because the question is about another datacenter. */
  wan: boolean;
}

export function nodeAddress(node: Node, view: View): string {
  return chooseAddress(node.Address, (tag) => node.TaggedAddresses?.[tag], view);
}

/** Empty if the service has no address of its own. */
export function serviceAddress({ Service }: ServiceHealth, view: View): string {
  return chooseAddress(Service.Address, (tag) => Service.TaggedAddresses?.[tag]?.Address, view);
}

export function servicePort({ Service }: ServiceHealth, view: View): number {
  return (view.wan && Service.TaggedAddresses?.wan?.Port) || mainPort(Service.Port, Service.Ports);
}

function chooseAddress(
  main: string,
  tagged: (tag: string) => string | undefined,
  { type, wan }: View,
): string {
  const ipv6 = type !== Type.A && ((wan && tagged("wan_ipv6")) || tagged("lan_ipv6"));
  const ipv4 = type !== Type.AAAA && ((wan && tagged("wan_ipv4")) || tagged("lan_ipv4"));
  return ipv6 || ipv4 || (wan && tagged("wan")) || main;
}

/** The A or AAAA record for `address`, unless it is a host name. */
export function addressRecord(
  name: string,
  address: string,
  ttl: number,
): (DnsRecord & { ip: string }) | undefined {
  const family = ipFamily(address);
  if (family === 0) return undefined;
  const ip = family === 4 ? address : canonicalIp(address);
  return { name, ttl, type: ip.includes(":") ? Type.AAAA : Type.A, ip };
}

/** `address` as a DNS name, if it can be one. */
export function hostName(address: string): string | undefined {
  const name = address.replace(/\.$/, "");
  return isEncodable(name) ? name : undefined;
}

/** Node meta as RFC 1464's `key=value`. A key that starts with `rfc1035-` gives its value alone. */
export function metaRecords(name: string, node: Node, ttl: number): DnsRecord[] {
  return Object.entries(node.Meta ?? {}).map(([key, value]) => {
    if (key.toLowerCase().startsWith("rfc1035-")) return { name, ttl, type: Type.TXT, text: value };
    const quotedKey = key.replace(/[`=]/g, "`$&").replace(/^ +| +$/g, (spaces) => "` ".repeat(spaces.length));
    return { name, ttl, type: Type.TXT, text: `${quotedKey}=${value.replaceAll("`", "``")}` };
  });
}
