import { createSocket } from "node:dgram";
import { setMaxListeners } from "node:events";
import { connect } from "node:net";
import { decode, encode, RECURSION_DESIRED } from "dns-packet";
import { type Endpoint, formatEndpoint } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { randomInt, shuffle } from "../runtime/random.js";
import { resolveHost } from "../runtime/resolver.js";
import { waitFor } from "../runtime/wait.js";
import type { ResolvedDnsSettings } from "./settings.js";
import { type DnsRecord, Flag, HEADER_BYTES, isEncodable, Rcode, Type } from "./wire/records.js";
import { frame, unframe } from "./wire/stream.js";

/** Queries in flight, each with its own socket. The cap also ends a loop through a recursor that forwards back to us. */
const MAX_EXCHANGES = 256;

export type Network = "udp" | "tcp";

/** Asks other DNS servers about names that are not ours. */
export class Recursors {
  readonly #context: Context;
  readonly #closed: AbortSignal;
  #exchanges = 0;

  constructor(context: Context, closed: AbortSignal) {
    this.#context = context;
    this.#closed = closed;
    setMaxListeners(MAX_EXCHANGES, closed);
  }

  /** The first NOERROR or NXDOMAIN reply, as it came. Undefined if every recursor failed. */
  async forward(
    packet: Buffer,
    network: Network,
    settings: ResolvedDnsSettings,
  ): Promise<Buffer | undefined> {
    const { log, counters, random } = this.#context;
    const { recursors, recursorStrategy, recursorTimeoutMs } = settings;
    for (const recursor of recursorStrategy === "random" ? shuffle(random, [...recursors]) : recursors) {
      try {
        const reply = await this.#exchange(packet, network, recursor, recursorTimeoutMs);
        const rcode = reply.readUInt16BE(2) & Flag.RCODE;
        if (rcode === Rcode.NOERROR || rcode === Rcode.NXDOMAIN) return reply;
        throw new TsagentError("SERVER_ERROR", `it answered with code ${rcode}`);
      } catch (error) {
        counters.add("dns_recursor_failures");
        log.debug({ recursor: formatEndpoint(recursor), error: messageOf(error) }, "a DNS recursor failed");
      }
    }
    return undefined;
  }

  /** The aliases and addresses of a host name that someone registered as an address. */
  async resolve(name: string, type: "A" | "AAAA", settings: ResolvedDnsSettings): Promise<DnsRecord[]> {
    const id = randomInt(this.#context.random, 0x10000);
    const question = encode({ type: "query", id, flags: RECURSION_DESIRED, questions: [{ name, type }] });
    const reply = await this.forward(question, "udp", settings);
    return reply ? decodeAddresses(reply) : [];
  }

  async #exchange(packet: Buffer, network: Network, recursor: Endpoint, timeoutMs: number): Promise<Buffer> {
    if (this.#exchanges >= MAX_EXCHANGES)
      throw new TsagentError("LIMIT_EXCEEDED", `${MAX_EXCHANGES} queries are waiting for recursors`);
    this.#exchanges++;
    const ended = new AbortController();
    return waitFor<Buffer>((resolve, reject) => {
      const receive = (reply: Buffer): void => {
        if (isReplyTo(packet, reply)) resolve(reply);
      };
      const ask = network === "udp" ? askOverUdp : askOverTcp;
      let hangUp: (() => void) | undefined;
      resolveHost(recursor.host, ended.signal)
        .then(([host = ""]) => {
          if (!ended.signal.aborted) hangUp = ask(packet, { host, port: recursor.port }, receive, reject);
        })
        .catch(reject);
      const cancelTimer = this.#context.clock.after(timeoutMs, () =>
        reject(new TsagentError("TIMEOUT", `no reply in ${timeoutMs} ms`)),
      );
      return () => {
        cancelTimer();
        // Any reason will do, and spares building a DOMException for each query.
        ended.abort(null);
        hangUp?.();
      };
    }, this.#closed).finally(() => this.#exchanges--);
  }
}

export function decodeAddresses(reply: Buffer): DnsRecord[] {
  try {
    return (decode(reply).answers ?? []).flatMap((record): DnsRecord[] => {
      if (record.type !== "A" && record.type !== "AAAA" && record.type !== "CNAME") return [];
      const { name, ttl = 0, data } = record;
      if (!isEncodable(name)) return [];
      if (record.type !== "CNAME") return [{ name, ttl, type: Type[record.type], ip: data }];
      return isEncodable(data) ? [{ name, ttl, type: Type.CNAME, target: data }] : [];
    });
  } catch {
    // A reply that cannot be read adds nothing. The client still gets our CNAME, and can follow it.
    return [];
  }
}

function isReplyTo(packet: Buffer, reply: Buffer): boolean {
  if (reply.length < HEADER_BYTES || reply.readUInt16BE(0) !== packet.readUInt16BE(0)) return false;
  return (reply.readUInt16BE(2) & Flag.QR) !== 0;
}

type Ask = (
  packet: Buffer,
  recursor: Endpoint,
  receive: (reply: Buffer) => void,
  fail: (error: unknown) => void,
) => () => void;

/** Against forged replies: a connected socket hears only this recursor, and its random port is hard to guess. */
const askOverUdp: Ask = (packet, { host, port }, receive, fail) => {
  const socket = createSocket(host.includes(":") ? "udp6" : "udp4");
  socket.on("message", receive).on("error", fail);
  socket.on("connect", () => {
    socket.send(packet, (error) => {
      if (error) fail(error);
    });
  });
  socket.connect(port, host);
  return () => socket.close();
};

const askOverTcp: Ask = (packet, recursor, receive, fail) => {
  const socket = connect(recursor);
  socket.write(frame(packet));
  const read = async (): Promise<void> => {
    for await (const reply of unframe(socket)) receive(reply);
    throw new TsagentError("CONNECTION_FAILED", "it closed the connection");
  };
  read().catch(fail);
  return () => socket.destroy();
};
