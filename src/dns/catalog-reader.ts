import { isIPv4, isIPv6 } from "node:net";
import type { Tokens } from "../acl/tokens.js";
import { hasTags } from "../discovery/services/selection.js";
import { type Query, serviceQuery, type Watches } from "../discovery/watches.js";
import type { Caller } from "../rpc/caller.js";
import { type ArgsOf, type BlockingMethod, type ReplyOf, withOptions } from "../rpc/methods.js";
import type { Node, PreparedQueryResult, QueryMeta, ServiceHealth, ServiceNode } from "../rpc/types.js";
import { canonicalIp } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import { FrequentNames } from "./frequent-names.js";
import type { Place } from "./names.js";
import type { ResolvedDnsSettings } from "./settings.js";

/** What DNS needs of the agent. */
export interface DnsAgent {
  readonly context: Context;
  readonly identity: { readonly node: string; readonly datacenter: string; readonly domain: string };
  readonly servers: Caller;
  readonly tokens: Pick<Tokens, "get">;
  readonly watches: Pick<Watches, "read" | "streamed" | "mayStream" | "linger">;
}

const STALE_COUNTER_MS = 5_000;

/** The reads behind DNS answers, under one set of settings. Replies may be shared: do not change them. */
export class CatalogReader {
  readonly #agent: DnsAgent;
  readonly #settings: ResolvedDnsSettings;
  readonly #frequent: FrequentNames;
  readonly #unsent = new Map<string, Promise<QueryMeta>>();

  constructor(agent: DnsAgent, settings: ResolvedDnsSettings) {
    this.#agent = agent;
    this.#settings = settings;
    this.#frequent = new FrequentNames(agent.context.clock);
  }

  async instances({ datacenter, peer }: Place, service: string, tag?: string): Promise<ServiceHealth[]> {
    const { watches } = this.#agent;
    const { useCache, allowStale } = this.#settings;
    const view = serviceQuery(service, { datacenter, peer, token: this.#token });
    const streamed = allowStale ? watches.streamed(view) : undefined;
    const held = streamed ?? (useCache ? await this.#fromCache(view) : undefined);
    if (streamed) watches.linger(view);
    if (held) return (held.Nodes ?? []).filter((instance) => !tag || hasTags(instance, [tag]));

    const tagged = tag ? { ServiceTags: [tag], TagFilter: true } : {};
    const args = { Datacenter: datacenter, PeerName: peer, ServiceName: service, ...tagged };
    const { Nodes } = await this.#shared("Health.ServiceNodes", args);
    // A name that gives nothing is cheap to ask for, and any client can make up more of those.
    if (
      allowStale &&
      Nodes?.length &&
      watches.mayStream(view) &&
      this.#frequent.note(peer ? `${service}.${peer}` : service)
    )
      watches.linger(view);
    return Nodes ?? [];
  }

  async node({ datacenter, peer }: Place, node: string): Promise<Node | undefined> {
    const args = { Datacenter: datacenter, PeerName: peer, Node: node };
    return (await this.#cached("Catalog.NodeServices", args)).NodeServices?.Node;
  }

  /** Never shared or cached: the servers sort and shuffle each answer for its client. */
  execute(datacenter: string, query: string, clientIp?: string): Promise<PreparedQueryResult> {
    const { identity } = this.#agent;
    return this.#call("PreparedQuery.Execute", {
      Datacenter: datacenter,
      QueryIDOrName: query,
      Agent: { Datacenter: identity.datacenter, Node: identity.node },
      // A dual-stack socket gives an IPv4 client as ::ffff:a.b.c.d, which matches no node.
      Source: { Ip: clientIp && canonicalIp(clientIp) },
    });
  }

  async nodeAt(ip: string): Promise<Node | undefined> {
    // The filter spares us the whole catalog, but compares text, and IPv6 has many spellings.
    const args = { Filter: isIPv4(ip) ? `Address == "${ip}"` : "" };
    const { Nodes } = await this.#shared("Catalog.ListNodes", args);
    return Nodes?.find(({ Address }) => Address === ip || (isIPv6(Address) && canonicalIp(Address) === ip));
  }

  async serviceAt(ip: string): Promise<ServiceNode | undefined> {
    const reply = await this.#shared("Catalog.ServiceNodes", {
      ServiceAddress: ip,
    });
    return reply.ServiceNodes?.find(({ ServiceAddress }) => ServiceAddress === ip);
  }

  /** Undefined follows the default token. */
  get #token(): string | undefined {
    return this.#agent.tokens.get("dns") || undefined;
  }

  async #cached<M extends BlockingMethod>(method: M, args: ArgsOf<M>): Promise<ReplyOf<M>> {
    const query = { method, args: withOptions(args, { AllowStale: true, Token: this.#token }) };
    return (this.#settings.useCache && (await this.#fromCache(query))) || this.#shared(method, args);
  }

  /** Undefined if the cached answer is older than the settings allow. */
  async #fromCache<M extends BlockingMethod>(query: Query<M>): Promise<ReplyOf<M> | undefined> {
    const { reply, staleSince } = await this.#agent.watches.read(query);
    const ageMs = staleSince === undefined ? 0 : this.#agent.context.clock.now() - staleSince;
    const maxAgeMs = Math.min(
      this.#settings.cacheMaxAgeMs || Infinity,
      this.#settings.maxStaleMs || Infinity,
    );
    return ageMs <= maxAgeMs && !this.#isTooStale(reply) ? reply : undefined;
  }

  /**
   * Queries that arrive in one turn of the event loop share a call, as a resolver's A and AAAA usually do.
   * It is sent after the last of them came, so none gets an older answer than its own call would give.
   */
  #shared<M extends BlockingMethod>(method: M, args: ArgsOf<M>): Promise<ReplyOf<M>> {
    const key = method + JSON.stringify(args);
    let reply = this.#unsent.get(key);
    if (!reply) {
      reply = new Promise((resolve) =>
        setImmediate(() => {
          this.#unsent.delete(key);
          resolve(this.#call(method, args));
        }),
      );
      this.#unsent.set(key, reply);
    }
    return reply as Promise<ReplyOf<M>>;
  }

  async #call<M extends BlockingMethod>(method: M, args: ArgsOf<M>): Promise<ReplyOf<M>> {
    const { servers, context } = this.#agent;
    const { allowStale } = this.#settings;
    const asked = withOptions(args, { Token: this.#token });
    const reply = await servers.call(method, withOptions(asked, { AllowStale: allowStale }));
    if (allowStale && this.#isTooStale(reply)) return servers.call(method, asked);
    if (stalenessMs(reply) > STALE_COUNTER_MS) context.counters.add("dns_stale_queries");
    return reply;
  }

  #isTooStale(reply: QueryMeta): boolean {
    return stalenessMs(reply) > (this.#settings.maxStaleMs || Infinity);
  }
}

function stalenessMs(reply: QueryMeta): number {
  return Number(reply.LastContact) / 1e6;
}
