import { isIPv4 } from "node:net";
import { ipFromBytes } from "../runtime/address.js";

/** Where to look. With neither, in our own datacenter. */
export interface Place {
  datacenter?: string;
  /** A cluster peer, among whose exported entries to look. */
  peer?: string;
}

/** What a name under our domain asks for. */
export type Lookup =
  | ({ kind: "service"; service: string; tag?: string; portName?: string } & Place)
  | ({ kind: "node"; node: string } & Place)
  | ({ kind: "query"; query: string } & Place)
  | { kind: "addr"; ip: string };

/** `connect`, `ingress` and `virtual` belong to the service mesh. They are recognised, and give NXDOMAIN. */
const KINDS = new Set(["service", "node", "query", "addr", "connect", "ingress", "virtual"]);

/** Reads the lower-case labels that stand before the domain. */
export function parseName(labels: string[], isSrvQuestion: boolean): Lookup | undefined {
  const at = labels.findLastIndex((label) => KINDS.has(label) || (isSrvQuestion && label.startsWith("_")));
  if (at < 0) return undefined;
  // RFC 2782's `_web._tcp` may leave out `.service`.
  const implied = !KINDS.has(labels[at]!);
  const kind = implied ? "service" : labels[at];
  const parts = labels.slice(0, implied ? at + 1 : at);
  const after = labels.slice(at + 1);
  if (parts.length === 0) return undefined;
  if (kind === "addr") return parseHexAddress(parts);

  const qualifiers = parseQualifiers(after);
  if (!qualifiers) return undefined;
  const { dc: datacenter, peer, port: portName } = qualifiers;
  if ((peer && datacenter) || (peer && kind === "query") || (portName && kind !== "service"))
    return undefined;
  const underscored = parts.length >= 2 && parts[0]!.startsWith("_") && parts.at(-1)!.startsWith("_");
  if (kind === "node") return { kind, node: parts.join("."), datacenter, peer };
  if (kind === "query") {
    const query = underscored ? parts.slice(0, -1).join(".").slice(1) : parts.join(".");
    return query === "" ? undefined : { kind, query, datacenter };
  }
  if (kind !== "service") return undefined;

  const where = { datacenter, peer, portName };
  if (underscored && parts.length === 2) {
    const [service, tag] = parts.map((part) => part.slice(1)) as [string, string];
    return service === "" ? undefined : { kind, service, tag: tag === "tcp" ? undefined : tag, ...where };
  }
  return { kind, service: parts.at(-1)!, tag: parts.slice(0, -1).join(".") || undefined, ...where };
}

type Qualifiers = Partial<Record<"dc" | "peer" | "port", string>>;

/** Pairs such as `east.peer`, each at most once. A last label on its own is a datacenter. */
function parseQualifiers(labels: string[]): Qualifiers | undefined {
  const found: Qualifiers = {};
  for (let at = 0; at < labels.length; at += 2) {
    const key = labels[at + 1] ?? "dc";
    if ((key !== "dc" && key !== "peer" && key !== "port") || key in found) return undefined;
    found[key] = labels[at];
  }
  return found;
}

function parseHexAddress([hex = "", ...more]: string[]): Lookup | undefined {
  if (more.length > 0 || !/^(?:[\da-f]{8}|[\da-f]{32})$/.test(hex)) return undefined;
  return { kind: "addr", ip: ipFromBytes(Buffer.from(hex, "hex")) };
}

/** The address in a lower-case name under `in-addr.arpa` or `ip6.arpa`. */
export function parseReverseName(labels: string[]): string | undefined {
  const digits = labels.slice(0, -2).reverse();
  const zone = labels.slice(-2).join(".");
  if (zone === "in-addr.arpa") return isIPv4(digits.join(".")) ? digits.join(".") : undefined;
  if (zone !== "ip6.arpa" || digits.length !== 32 || !/^[\da-f]{32}$/.test(digits.join(""))) return undefined;
  return ipFromBytes(Buffer.from(digits.join(""), "hex"));
}
