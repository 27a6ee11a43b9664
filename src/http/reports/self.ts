import { availableParallelism } from "node:os";
import type { Member } from "../../agent/membership/membership.js";
import { formatEndpoint } from "../../runtime/address.js";
import { CONSUL_BUILD_DATE, CONSUL_VERSION, TSAGENT_VERSION } from "../../runtime/version.js";
import type { Api } from "../route.js";

const MEMBER_STATUS = { alive: 1, leaving: 2, left: 3, failed: 4 };

export function memberJson({ name, host, port, tags, status, versions }: Member): object {
  const [ProtocolMin, ProtocolMax, ProtocolCur, DelegateMin, DelegateMax, DelegateCur] = versions;
  const protocols = { ProtocolMin, ProtocolMax, ProtocolCur, DelegateMin, DelegateMax, DelegateCur };
  return { Name: name, Addr: host, Port: port, Tags: tags, Status: MEMBER_STATUS[status], ...protocols };
}

/** `agent/self`. Go's client needs an object under every key, and strings throughout `Stats`. */
export function selfJson(api: Api): object {
  const { identity, settings, membership, local } = api.agent;
  return {
    Config: {
      Datacenter: identity.datacenter,
      PrimaryDatacenter: api.options.primaryDatacenter ?? identity.datacenter,
      NodeName: identity.node,
      NodeID: identity.nodeId,
      Revision: "",
      Server: false,
      Version: CONSUL_VERSION,
      BuildDate: CONSUL_BUILD_DATE,
    },
    DebugConfig: debugConfig(api),
    Coord: settings.disableCoordinates ? null : membership.coordinate(),
    Member: memberJson(membership.self),
    Stats: Object.fromEntries(Object.entries(stats(api)).map(([group, figures]) => [group, asText(figures)])),
    Meta: local.node.Meta,
  };
}

/** Each field is listed by name, so that a token or key cannot be included by accident. */
function debugConfig({ agent, addresses, hooks }: Api): object {
  const { identity, settings } = agent;
  const served = (...schemes: string[]): string[] =>
    addresses
      .filter((address) => schemes.includes(address.split(":")[0]!))
      .map((address) => address.replace(/^https?:/, "tcp:"));
  const portOf = (urls: string[]): number => Number(/^(?:tcp|udp):.*:(\d+)$/.exec(urls[0] ?? "")?.[1] ?? -1);
  const dnsAddresses = hooks.dnsAddresses?.() ?? [];
  return {
    ACLsEnabled: agent.authorizer.enabled,
    AdvertiseAddrLAN: identity.host,
    ConnectEnabled: false,
    DNSAddrs: dnsAddresses,
    DNSDomain: identity.domain.replace(/\.?$/, "."),
    DNSPort: portOf(dnsAddresses),
    DataDir: settings.dataDir ?? "",
    Datacenter: identity.datacenter,
    // There are no profiling routes.
    EnableDebug: false,
    EnableLocalScriptChecks: settings.scriptChecks !== "off",
    EnableRemoteScriptChecks: settings.scriptChecks === "all",
    GRPCPort: -1,
    GRPCTLSPort: -1,
    HTTPAddrs: served("http", "unix"),
    HTTPPort: portOf(served("http")),
    HTTPSAddrs: served("https"),
    HTTPSPort: portOf(served("https")),
    NodeID: identity.nodeId,
    NodeName: identity.node,
    SerfAdvertiseAddrLAN: `tcp://${formatEndpoint(identity)}`,
    SerfPortLAN: identity.port,
    ServerMode: false,
    Version: CONSUL_VERSION,
  };
}

function stats({ agent }: Api): Record<string, object> {
  const { local, membership, authorizer } = agent;
  const checksOfKind = (kind: string): number =>
    [...local.checks.values()].filter(({ entry }) => entry.Type === kind).length;
  return {
    agent: {
      check_monitors: checksOfKind("script"),
      check_ttls: checksOfKind("ttl"),
      checks: local.checks.size,
      services: local.services.size,
    },
    build: { prerelease: "", revision: "", version: CONSUL_VERSION, tsagent: TSAGENT_VERSION },
    consul: {
      acl: authorizer.enabled ? "enabled" : "disabled",
      known_servers: membership.servers().length,
      server: false,
    },
    runtime: {
      arch: process.arch,
      cpu_count: availableParallelism(),
      os: process.platform,
      version: `node${process.versions.node}`,
    },
    serf_lan: membership.stats(),
  };
}

function asText(figures: object): object {
  return Object.fromEntries(Object.entries(figures).map(([name, figure]) => [name, String(figure)]));
}
