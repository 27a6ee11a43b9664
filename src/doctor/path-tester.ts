import { Messenger } from "../gossip/messenger.js";
import type { Transport } from "../gossip/transport.js";
import type { Envelope } from "../gossip/wire/envelope.js";
import { type Message, messages } from "../gossip/wire/messages.js";
import { serfMessages } from "../gossip/wire/serf-messages.js";
import { encodeUserStream } from "../gossip/wire/stream.js";
import { type Endpoint, ipToBytes } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import { randomInt } from "../runtime/random.js";
import { settlesWithin } from "../runtime/wait.js";

const TRIES = 3;
const ANSWER_MS = 1_000;
const TCP_TIMEOUT_MS = 3_000;

export interface NamedEndpoint extends Endpoint {
  readonly name: string;
}

/** Tests paths to and from a pool with messages that no member remembers. It answers nobody. */
export class PathTester {
  readonly messenger: Messenger;
  readonly #context: Context;
  readonly #awaited = new Map<number, () => void>();

  constructor(context: Context, transport: Transport, envelope: Envelope) {
    this.#context = context;
    this.messenger = new Messenger(context, transport, envelope);
    this.messenger.listen({
      packet: (contents) => contents.forEach((message) => this.#hear(message)),
      stream: async (message) => {
        if (message.kind === "ack") this.#hear(message);
        return undefined;
      },
    });
  }

  /** Whether `member` answers a datagram. The answer goes to where the datagram came from. */
  pingOverUdp(member: NamedEndpoint): Promise<boolean> {
    return this.#echoes((SeqNo) =>
      this.messenger.send(member, messages.encode("ping", { SeqNo, Node: member.name })),
    );
  }

  /** Whether a member of that name is at that address. */
  pingOverTcp(member: NamedEndpoint): Promise<boolean> {
    const ping = messages.encode("ping", { SeqNo: 1, Node: member.name });
    return this.messenger.request(member, ping, TCP_TIMEOUT_MS).then(
      (reply) => reply?.kind === "ack",
      () => false,
    );
  }

  /** Whether `member` answers a datagram from `helper`. */
  pingThrough(helper: Endpoint, { name, host, port }: NamedEndpoint): Promise<boolean> {
    const target = { Node: name, Target: ipToBytes(host), Port: port };
    return this.#echoes((SeqNo) =>
      this.messenger.send(helper, messages.encode("indirectPing", { SeqNo, ...target })),
    );
  }

  /**
   * Whether a datagram that `member` sends to `address` reaches us. Serf's relay lets us ask for one over TCP,
   * which tells the way in from the way out. Rejects if `member` takes no connection.
   */
  hearsFrom(member: Endpoint, { name, host, port }: NamedEndpoint): Promise<boolean> {
    const DestAddr = { IP: ipToBytes(host), Port: port, Zone: "" };
    const relay = serfMessages.encode("relay", { DestAddr, DestName: name });
    return this.#echoes((ID) => {
      const response = serfMessages.encode("queryResponse", { ID, From: name });
      return this.messenger.request(
        member,
        encodeUserStream(Buffer.concat([relay, response])),
        TCP_TIMEOUT_MS,
      );
    });
  }

  /** Whether our own connection to `address` ends at our own listener. */
  listensAt(address: Endpoint): Promise<boolean> {
    return this.#echoes((SeqNo) =>
      this.messenger.request(address, messages.encode("ack", { SeqNo }), TCP_TIMEOUT_MS),
    ).catch(() => false);
  }

  /** Whether the ID that `send` puts into a message comes back to us, in an ack or a query response. */
  async #echoes(send: (id: number) => unknown): Promise<boolean> {
    const id = randomInt(this.#context.random, 2 ** 32);
    const heard = new Promise<void>((resolve) => this.#awaited.set(id, resolve));
    try {
      for (let tries = 0; tries < TRIES; tries++) {
        await send(id);
        if (await settlesWithin(this.#context.clock, ANSWER_MS, heard)) return true;
      }
      return false;
    } finally {
      this.#awaited.delete(id);
    }
  }

  #hear(message: Message): void {
    if (message.kind === "ack") this.#awaited.get(message.body.SeqNo)?.();
    if (message.kind !== "user") return;
    const inner = serfMessages.decode(message.payload);
    if (inner.kind === "queryResponse") this.#awaited.get(inner.body.ID)?.();
  }
}
