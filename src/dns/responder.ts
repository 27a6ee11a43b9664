import { messageOf } from "../runtime/errors.js";
import type { DnsAgent } from "./catalog-reader.js";
import type { DnsSettings } from "./options.js";
import { type Network, Recursors } from "./recursors.js";
import { resolveDnsSettings, type ResolvedDnsSettings } from "./settings.js";
import { decodeQuery, type Query } from "./wire/query.js";
import { Flag, Rcode, type Reply } from "./wire/records.js";
import { encodeRejection, encodeReply, type Limits, MAX_MESSAGE_BYTES } from "./wire/reply.js";
import { Zone } from "./zone.js";

/** Queries that wait for a server or a recursor. Any more fail at once. */
export const MAX_PENDING_QUERIES = 2048;
const PLAIN_UDP_BYTES = 512;
/** The greatest datagram, less the greatest IP header and UDP's. */
const MAX_UDP_BYTES = 65_535 - 68;
/** An A record under a compressed name. */
const SMALLEST_ANSWER_BYTES = 16;
const WARN_EVERY_MS = 30_000;

/** Turns a query's bytes into its reply's. */
export class Responder {
  readonly #agent: DnsAgent;
  readonly #closing = new AbortController();
  readonly #recursors: Recursors;
  #settings!: ResolvedDnsSettings;
  #zone!: Zone;
  #pending = 0;
  #warnedAt = -Infinity;

  constructor(agent: DnsAgent, settings: DnsSettings) {
    this.#agent = agent;
    this.#recursors = new Recursors(agent.context, this.#closing.signal);
    this.configure(settings);
  }

  configure(settings: DnsSettings): void {
    this.#settings = resolveDnsSettings(this.#agent.identity.domain, settings);
    this.#zone = new Zone(this.#agent, this.#settings, this.#recursors);
  }

  close(): void {
    this.#closing.abort();
  }

  /** Never rejects. Gives nothing for a packet that must not be answered. */
  async respond(packet: Buffer, network: Network, clientIp?: string): Promise<Buffer | undefined> {
    const { counters } = this.#agent.context;
    const query = decodeQuery(packet);
    if (typeof query !== "object") {
      counters.add("dns_bad_queries");
      return query === undefined ? undefined : encodeRejection(packet, query);
    }
    counters.add("dns_queries");
    const limits = this.#limits(query, network);
    const empty = (rcode: number, flags = 0): Buffer =>
      encodeReply(query, { rcode, flags, answers: [] }, limits);
    if (query.edns?.version) return empty(Rcode.BADVERS);
    if (this.#pending >= MAX_PENDING_QUERIES) {
      this.#noteFailure(query, `${MAX_PENDING_QUERIES} queries are waiting already`);
      return empty(Rcode.SERVFAIL);
    }

    this.#pending++;
    try {
      const own = await this.#answer(query, limits, clientIp);
      if (own) return encodeReply(query, own, limits);
      const hasRecursors = this.#settings.recursors.length > 0;
      if (!hasRecursors && !isReverse(query)) return empty(Rcode.REFUSED);
      const forwarded = await this.#recursors.forward(packet, network, this.#settings);
      if (!forwarded && hasRecursors) this.#noteFailure(query, "every recursor failed");
      return forwarded ?? empty(Rcode.SERVFAIL, Flag.RA);
    } catch (error) {
      this.#noteFailure(query, error);
      return empty(Rcode.SERVFAIL, this.#ownFlags());
    } finally {
      this.#pending--;
    }
  }

  /** Undefined if the name is not ours to answer. */
  async #answer(query: Query, limits: Limits, clientIp?: string): Promise<Reply | undefined> {
    const flags = this.#ownFlags();
    const { name, labels, type } = query;
    const domain = this.#zone.domainOf(name);
    if (domain) {
      // One more record than fits, so that the encoder can tell when it must leave some out.
      const enough = Math.min(limits.maxAnswers, Math.floor(limits.maxBytes / SMALLEST_ANSWER_BYTES)) + 1;
      const asking = {
        name,
        labels,
        type,
        domain,
        enough,
        clientIp: query.edns?.subnet?.ip ?? clientIp,
        followed: { count: 0 },
      };
      return { flags, ...(await this.#zone.answer(asking)) };
    }
    if (!isReverse(query)) return undefined;
    // A failure here falls through to the recursors, so that other reverse look-ups work during an outage.
    const pointer = await this.#zone
      .reverse(query)
      .catch((error: unknown) => this.#noteFailure(query, error));
    return pointer ? { flags, rcode: Rcode.NOERROR, answers: [pointer] } : undefined;
  }

  #ownFlags(): number {
    return this.#settings.recursors.length > 0 ? Flag.AA | Flag.RA : Flag.AA;
  }

  #limits({ edns }: Query, network: Network): Limits {
    const { udpAnswerLimit, enableTruncate = false, disableCompression } = this.#settings;
    const udpBytes = Math.min(Math.max(edns?.udpSize ?? 0, PLAIN_UDP_BYTES), MAX_UDP_BYTES);
    const maxBytes = network === "tcp" ? MAX_MESSAGE_BYTES : udpBytes;
    const maxAnswers = maxBytes === PLAIN_UDP_BYTES ? udpAnswerLimit : Infinity;
    return { maxBytes, maxAnswers, markTruncated: enableTruncate, compress: !disableCompression };
  }

  /** During an outage every query fails, so the log gets a sample and the counter gets them all. */
  #noteFailure(query: Query, error: unknown): void {
    const { clock, counters, log } = this.#agent.context;
    counters.add("dns_failures");
    if (clock.now() - this.#warnedAt < WARN_EVERY_MS || this.#closing.signal.aborted) return;
    this.#warnedAt = clock.now();
    log.warn({ question: query.name, error: messageOf(error) }, "a DNS query failed");
  }
}

function isReverse({ labels }: Query): boolean {
  return labels.at(-1)?.toLowerCase() === "arpa";
}
