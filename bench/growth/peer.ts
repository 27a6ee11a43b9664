import { setTimeout as sleep } from "node:timers/promises";
import { Messenger } from "../../src/gossip/messenger.js";
import { Sockets } from "../../src/gossip/sockets.js";
import { Pinger } from "../../src/gossip/swim/pinger.js";
import { LAN_TIMINGS } from "../../src/gossip/timings.js";
import { Envelope } from "../../src/gossip/wire/envelope.js";
import { Keyring } from "../../src/gossip/wire/keyring.js";
import { createNode, type GossipNode } from "../../src/gossip/wire/node.js";
import type { StreamMessage } from "../../src/gossip/wire/stream.js";
import { createContext } from "../../src/runtime/context.js";
import { nameAt, newIp } from "../lib/peers.js";
import type { Figures, Subject } from "./subject.js";

const PACKETS = 3_000;
const PING_GAP_MS = 2;
const ACK_TIMEOUT_MS = 10_000;

/** A gossip port that talks to one agent. It answers pings under any name, so it can stand for thousands of members. */
export class Peer {
  readonly messenger: Messenger;
  readonly self: GossipNode;
  readonly agent: GossipNode;
  answerStream: (message: StreamMessage) => Promise<Buffer | undefined> = async () => undefined;
  readonly #pinger: Pinger;

  static async open(subject: Subject, key?: string): Promise<Peer> {
    const host = newIp();
    return new Peer(await Sockets.bind(createContext(), host, 0), host, subject, key);
  }

  private constructor(
    readonly sockets: Sockets,
    host: string,
    private readonly subject: Subject,
    key: string | undefined,
  ) {
    const context = createContext();
    this.self = createNode("peer", { host, port: sockets.port }, {});
    this.agent = createNode(nameAt(subject.ip), { host: subject.ip, port: 8301 }, {});
    this.messenger = new Messenger(
      context,
      sockets,
      new Envelope({ keyring: key ? new Keyring([key]) : undefined }),
    );
    this.#pinger = new Pinger(context, {
      messenger: this.messenger,
      self: () => this.self,
      fill: (...parts) => parts,
    });
    this.messenger.listen({
      stream: (message) => this.answerStream(message),
      packet: (contents, from) => {
        for (const message of contents) {
          if (message.kind === "ack") this.#pinger.handleAck(message.body);
          if (message.kind === "ping") this.#pinger.answerPing(message.body, from, undefined);
        }
      },
    });
  }

  /** Resolves with the time that the ack took. */
  async ping(...piggyback: Buffer[]): Promise<number> {
    const sentAt = performance.now();
    const outcome = await this.#pinger.ping(this.agent, ACK_TIMEOUT_MS, ...piggyback);
    if (outcome !== "acked") throw new Error("the agent did not answer a ping");
    return performance.now() - sentAt;
  }

  /** Keeps pinging while `work` runs, `times` in a row. */
  async slowestAckFigure(
    during: string,
    times: number,
    work: () => Promise<unknown>,
  ): Promise<Figures[number]> {
    let slowestMs = 0;
    while (times-- > 0) {
      let working = true;
      const done = work().finally(() => (working = false));
      for (; working; await sleep(PING_GAP_MS)) slowestMs = Math.max(slowestMs, await this.ping());
      await done;
    }
    return [`Slowest ack during ${during}, ms`, { atMost: LAN_TIMINGS.probeTimeoutMs }, slowestMs];
  }

  async packetFigure(
    what = "a ping",
    piggyback = (_index: number): Buffer[] => [],
  ): Promise<Figures[number]> {
    const cpuMs = await this.subject.cpuMsEach(PACKETS, (index) => this.ping(...piggyback(index)));
    return [`One gossip packet (${what}), CPU µs`, "flat", 1000 * cpuMs];
  }
}

/** What must cost the same whatever else the agent holds. */
export async function steadyCosts(subject: Subject): Promise<Figures> {
  const peer = await Peer.open(subject);
  const figures = [await subject.heartbeatFigure(), await peer.packetFigure()];
  await peer.sockets.close();
  return figures;
}
