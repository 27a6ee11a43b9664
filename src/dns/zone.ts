import { worstStatus } from "../catalog/health.js";
import { portNamed } from "../catalog/ports.js";
import { parseDuration } from "../codec/duration.js";
import { means } from "../rpc/server-errors.js";
import type { ServiceHealth } from "../rpc/types.js";
import { hasCode } from "../runtime/errors.js";
import { shuffle } from "../runtime/random.js";
import { addressRecord, hostName, metaRecords, nodeAddress } from "./addresses.js";
import { CatalogReader, type DnsAgent } from "./catalog-reader.js";
import { addressRecords, srvRecords } from "./instance-records.js";
import { parseName, parseReverseName, type Place } from "./names.js";
import type { Recursors } from "./recursors.js";
import { serviceTtl, type ResolvedDnsSettings, toTtl } from "./settings.js";
import type { Question } from "./wire/query.js";
import { type DnsRecord, isEncodable, Rcode, type Reply, Type } from "./wire/records.js";

/** An address may be a host name, and that host another name of ours. These two bound the chase. */
const MAX_ALIAS_DEPTH = 3;
const MAX_ALIASES_PER_QUERY = 64;
const MAX_NAME_SERVERS = 3;
const NODE_TYPES: number[] = [Type.A, Type.AAAA, Type.TXT, Type.ANY];

/** A question about a name under one of our domains. */
export interface Asking extends Question {
  domain: string;
  clientIp?: string;
  /** More answers than this would not be sent. */
  enough: number;
  /** Set on the questions that an alias leads to. */
  depth?: number;
  /** Shared by all the questions that one query leads to. */
  followed: { count: number };
}

type Findings = Omit<Reply, "flags">;

/** The names that the catalog gives meaning to, under one set of settings. */
export class Zone {
  readonly #agent: DnsAgent;
  readonly #settings: ResolvedDnsSettings;
  readonly #recursors: Recursors;
  readonly #catalog: CatalogReader;

  constructor(agent: DnsAgent, settings: ResolvedDnsSettings, recursors: Recursors) {
    this.#agent = agent;
    this.#settings = settings;
    this.#recursors = recursors;
    this.#catalog = new CatalogReader(agent, settings);
  }

  /** Which of our domains a name is under. */
  domainOf(name: string): string | undefined {
    const dotted = `.${name.toLowerCase()}`;
    return this.#settings.domains.find((domain) => dotted.endsWith(`.${domain}`));
  }

  /** Rejects if the servers cannot say. */
  async answer(asking: Asking): Promise<Findings> {
    if (asking.type === Type.AXFR) return { rcode: Rcode.NOTIMP, answers: [] };
    if (asking.type === Type.NS) return this.#nameServers(asking);
    if (asking.type === Type.SOA) {
      // The record itself needs no server.
      const servers = await this.#nameServers(asking).catch(() => undefined);
      return {
        rcode: Rcode.NOERROR,
        answers: [this.#soa(asking)],
        authority: servers?.answers,
        extras: servers?.extras,
      };
    }
    try {
      return await this.#lookUp(asking);
    } catch (error) {
      if (means(error, "no such datacenter", "no such prepared query") || hasCode(error, "UNSUPPORTED"))
        return this.#nothing(asking, Rcode.NXDOMAIN);
      throw error;
    }
  }

  /** The PTR record of the node, else of a service, whose address a reverse name holds. */
  async reverse({ name, labels }: Question): Promise<DnsRecord | undefined> {
    const ip = parseReverseName(labels.map((label) => label.toLowerCase()));
    if (!ip) return undefined;
    const node = await this.#catalog.nodeAt(ip);
    const service = node ? undefined : await this.#catalog.serviceAt(ip);
    const owner = node ? `${node.Node}.node` : service && `${service.ServiceName}.service`;
    const target =
      owner && hostName(`${owner}.${this.#agent.identity.datacenter}.${this.#settings.mainDomain}`);
    return target ? { name, ttl: 0, type: Type.PTR, target } : undefined;
  }

  async #lookUp(asking: Asking): Promise<Findings> {
    const labels = asking.labels
      .slice(0, -asking.domain.split(".").length)
      .map((label) => label.toLowerCase());
    const lookup = parseName(labels, asking.type === Type.SRV);
    if (!lookup) return this.#nothing(asking, Rcode.NXDOMAIN);
    if (lookup.kind === "addr") {
      const record = addressRecord(asking.name, lookup.ip, toTtl(this.#settings.nodeTtlMs))!;
      const wanted = asking.type === record.type || asking.type === Type.ANY;
      return { rcode: Rcode.NOERROR, answers: wanted ? [record] : [], extras: wanted ? [] : [record] };
    }

    const datacenter = lookup.datacenter ?? this.#agent.identity.datacenter;
    const place = { datacenter, peer: lookup.peer };
    if (lookup.kind === "node") return this.#node(asking, place, lookup.node);
    if (lookup.kind === "service") {
      const { service, tag, portName } = lookup;
      const serving = await this.#serving(place, service, tag);
      const instances = portName ? serving.filter(({ Service }) => portNamed(Service, portName)) : serving;
      return this.#instances(asking, instances, { ...place, portName }, serviceTtl(this.#settings, service));
    }
    const result = await this.#catalog.execute(datacenter, lookup.query, asking.clientIp);
    const ttl = result.DNS.TTL
      ? toTtl(parseDuration(result.DNS.TTL))
      : serviceTtl(this.#settings, result.Service);
    const instances = result.Nodes ?? [];
    // A query may have failed over, to another datacenter or to a peer.
    const found = { datacenter: result.Datacenter, peer: instances[0]?.Node.PeerName || undefined };
    return { ...(await this.#instances(asking, instances, found, ttl)), bySubnet: true };
  }

  /** The instances that DNS may name, shuffled. */
  async #serving(place: Place, service: string, tag?: string): Promise<ServiceHealth[]> {
    const instances = await this.#catalog.instances(place, service, tag);
    const serving = instances.filter(({ Checks }) => {
      const status = worstStatus(Checks);
      return status === "passing" || (status === "warning" && !this.#settings.onlyPassing);
    });
    return shuffle(this.#agent.context.random, serving);
  }

  async #instances(
    asking: Asking,
    instances: ServiceHealth[],
    { datacenter, peer, portName }: Place & { portName?: string },
    ttl: number,
  ): Promise<Findings> {
    if (instances.length === 0) return this.#nothing(asking, Rcode.NXDOMAIN);
    const { name, type, enough } = asking;
    const records = await (type === Type.SRV ? srvRecords : addressRecords)(instances, {
      name,
      type,
      enough,
      ttl,
      portName,
      wan: this.#usesWan({ datacenter, peer }),
      nodeZone: `${peer ? `${peer}.peer` : datacenter}.${asking.domain}`,
      addressZone: peer ? asking.domain : `${datacenter}.${asking.domain}`,
      settings: this.#settings,
      follow: (host) => this.#follow(host, asking),
    });
    return records.answers.length > 0
      ? { rcode: Rcode.NOERROR, ...records }
      : this.#nothing(asking, Rcode.NOERROR);
  }

  async #node(asking: Asking, place: Place, nodeName: string): Promise<Findings> {
    const { name, type } = asking;
    if (!NODE_TYPES.includes(type)) return { rcode: Rcode.NOERROR, answers: [] };
    const node = await this.#catalog.node(place, nodeName);
    if (!node) return this.#nothing(asking, Rcode.NXDOMAIN);
    const meta = metaRecords(name, node, toTtl(this.#settings.nodeTtlMs));
    if (type === Type.TXT) return { rcode: Rcode.NOERROR, answers: meta };
    const addresses = await this.#nodeRecords(asking, nodeAddress(node, { type, wan: this.#usesWan(place) }));
    if (type === Type.ANY) return { rcode: Rcode.NOERROR, answers: [...addresses, ...meta] };
    return { rcode: Rcode.NOERROR, answers: addresses, extras: this.#settings.nodeMetaTxt ? meta : [] };
  }

  async #nodeRecords(asking: Asking, address: string): Promise<DnsRecord[]> {
    const { name, type } = asking;
    const ttl = toTtl(this.#settings.nodeTtlMs);
    const record = addressRecord(name, address, ttl);
    if (record) return type === record.type || type === Type.ANY ? [record] : [];
    const target = hostName(address);
    return target ? [{ name, ttl, type: Type.CNAME, target }, ...(await this.#follow(target, asking))] : [];
  }

  async #nameServers(asking: Asking): Promise<Findings> {
    const { datacenter } = this.#agent.identity;
    const ttl = toTtl(this.#settings.nodeTtlMs);
    const answers: DnsRecord[] = [];
    const extras: DnsRecord[] = [];
    for (const { Node: node } of await this.#serving({ datacenter }, "consul")) {
      const target = `${node.Node}.node.${datacenter}.${asking.domain}`.toLowerCase();
      if (!/^[a-z\d-]+$/i.test(node.Node) || !isEncodable(target)) continue;
      const address = nodeAddress(node, { type: Type.ANY, wan: false });
      extras.push(...(await this.#nodeRecords({ ...asking, name: target, type: Type.ANY }, address)));
      if (answers.push({ name: asking.domain, ttl, type: Type.NS, target }) === MAX_NAME_SERVERS) break;
    }
    return { rcode: Rcode.NOERROR, answers, extras };
  }

  /** The aliases and addresses behind a host name, as far as they can be had. The client can ask for the rest. */
  async #follow(host: string, from: Asking): Promise<DnsRecord[]> {
    const depth = (from.depth ?? 0) + 1;
    if (depth > MAX_ALIAS_DEPTH || ++from.followed.count > MAX_ALIASES_PER_QUERY) return [];
    const domain = this.domainOf(host);
    if (!domain) return this.#recursors.resolve(host, from.type === Type.AAAA ? "AAAA" : "A", this.#settings);
    const type = from.type === Type.A || from.type === Type.AAAA ? from.type : Type.ANY;
    const asking = { ...from, name: host, labels: host.split("."), type, domain, depth };
    const found = await this.#lookUp(asking).catch(() => undefined);
    return found?.answers.filter((record) => record.type !== Type.TXT) ?? [];
  }

  #usesWan({ datacenter, peer }: Place): boolean {
    const isElsewhere = peer !== undefined || datacenter !== this.#agent.identity.datacenter;
    return this.#settings.translateWanAddresses === true && isElsewhere;
  }

  /** NXDOMAIN says that the name has no records of any type; NOERROR, only that it has none of this one. */
  #nothing(asking: Asking, rcode: number): Findings {
    return { rcode, answers: [], authority: [this.#soa(asking)] };
  }

  #soa({ domain }: Asking): DnsRecord {
    const { refresh = 3600, retry = 600, expire = 86_400, minTtl = 0 } = this.#settings.soa ?? {};
    const serial = Math.floor(this.#agent.context.clock.wallNow() / 1000);
    const numbers = [serial, refresh, retry, expire, minTtl];
    return {
      name: domain,
      ttl: minTtl,
      type: Type.SOA,
      primary: `ns.${domain}`,
      mailbox: `hostmaster.${domain}`,
      numbers,
    };
  }
}
