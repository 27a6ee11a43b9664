import { isIP } from "node:net";
import { hostname } from "node:os";
import { localityField, type NodeEntry } from "../catalog/entries.js";
import { UUID, validateMeta } from "../catalog/validate.js";
import { TsagentError } from "../runtime/errors.js";
import type { Enrolment } from "./enrolment/enrolment.js";
import type { AgentOptions } from "./options.js";

const MAX_NAME_BYTES = 128;

const DEFAULTS = {
  datacenter: "dc1",
  domain: "consul",
  scriptChecks: "off",
  checkUpdateIntervalMs: 5 * 60_000,
  checkOutputMaxSize: 4096,
  discardCheckOutput: false,
  syncIntervalMs: 60_000,
} satisfies AgentOptions;

/** The options with the core's defaults filled in. It holds tokens and keys, so it is never logged or served. */
export type AgentSettings = AgentOptions & Required<Pick<AgentOptions, "node" | keyof typeof DEFAULTS>>;

export function resolveSettings(options: AgentOptions): AgentSettings {
  const given: AgentOptions = Object.fromEntries(
    Object.entries(options).filter(([, value]) => value !== undefined),
  );
  const settings = { ...DEFAULTS, ...given, node: options.node ?? hostname() };
  const { node, nodeId, datacenter, nodeMeta = {}, advertiseWan } = settings;
  const refuse = (problem: string): never => {
    throw new TsagentError("INVALID_CONFIG", problem);
  };

  if (typeof node !== "string" || !/^[^\p{Cc}\p{Cs}]+$/u.test(node) || node !== node.trim()) {
    refuse(`the node name ${JSON.stringify(node)} must be text, with no control characters or outer spaces`);
  }
  if (Buffer.byteLength(node) > MAX_NAME_BYTES)
    refuse(`the node name is longer than ${MAX_NAME_BYTES} bytes`);
  if (typeof datacenter !== "string" || !/^[\w-]{1,128}$/.test(datacenter)) {
    refuse(`the datacenter ${JSON.stringify(datacenter)} must be made of letters, digits, "-" and "_"`);
  }
  if (nodeId && !UUID.test(String(nodeId).toLowerCase())) {
    refuse(
      `the node ID ${JSON.stringify(nodeId)} must be a UUID, such as 6a1f0c52-3b7e-4d19-9c84-5e2d7f10ab36`,
    );
  }
  if (advertiseWan && !isIP(advertiseWan))
    refuse(`the WAN address ${JSON.stringify(advertiseWan)} must be an IP`);
  if (!(settings.checkOutputMaxSize >= 1)) refuse("the limit on a check's output must be 1 byte or more");
  if (!(settings.syncIntervalMs > 0)) refuse("the anti-entropy interval must be above zero");
  validateMeta("node meta", nodeMeta);

  // Consul lower-cases these too, and the servers refuse a member whose `dc` tag is not.
  return { ...settings, datacenter: datacenter.toLowerCase(), nodeId: nodeId?.toLowerCase() || undefined };
}

/** Only for an agent that logs in or uses auto_config. Throws INVALID_CONFIG. */
export async function loadEnrolment(settings: AgentSettings): Promise<typeof Enrolment | undefined> {
  if (!settings.acl?.login && !settings.autoConfig) return undefined;
  const loaded = await import("./enrolment/enrolment.js");
  loaded.checkEnrolment(settings);
  return loaded.Enrolment;
}

export function nodeEntry(settings: AgentSettings, nodeId: string, address: string): NodeEntry {
  const wan = settings.advertiseWan || address;
  return {
    ID: nodeId,
    Node: settings.node,
    Address: address,
    Datacenter: settings.datacenter,
    TaggedAddresses: {
      lan: address,
      [`lan_ipv${isIP(address)}`]: address,
      wan,
      [`wan_ipv${isIP(wan)}`]: wan,
      ...settings.taggedAddresses,
    },
    Meta: { "consul-network-segment": "", ...settings.nodeMeta },
    ...localityField(settings.locality),
  };
}
