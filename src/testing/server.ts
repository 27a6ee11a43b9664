import { CONSUL_SERVICE } from "../catalog/entries.js";
import { isLive } from "../gossip/swim/peer-table.js";
import { messages, userMessage } from "../gossip/wire/messages.js";
import { nodeToWire, sameAddress } from "../gossip/wire/node.js";
import { serfMessages } from "../gossip/wire/serf-messages.js";
import type { Link, LinkEvents } from "../rpc/link.js";
import { type Endpoint, formatEndpoint } from "../runtime/address.js";
import type { Clock } from "../runtime/clock.js";
import { createContext } from "../runtime/context.js";
import { Catalog } from "./catalog.js";
import { ClusterClock } from "./clock.js";
import { answerCalls } from "./endpoints.js";
import { GossipServer, RPC_PORT } from "./gossip-server.js";
import { Keys } from "./keys.js";
import { MemoryTransport, type Network } from "./network.js";
import { type Answer, RpcLink } from "./rpc-link.js";
import { Sessions } from "./sessions.js";

export const SERVER_NAME = "consul-server";
export const SERVER_ADDRESS = { host: "127.0.0.1", port: 8301 };
/** Serf's `UserEventSizeLimit`. */
const MAX_EVENT_BYTES = 512;

export interface ServerOptions {
  datacenter: string;
  version: string;
}

/**
 * The cluster's one server. Gossip takes a while and may miss a member, so it also tells each member directly of
 * whatever it learns.
 */
export class ModelServer {
  readonly catalog: Catalog;
  readonly keys: Keys;
  readonly sessions: Sessions;
  readonly gossip: GossipServer;
  /** It stands still in an outage, so that the server finds no member failed for not being heard. */
  readonly #gossipClock = new ClusterClock();
  readonly #transport: MemoryTransport;
  readonly #links = new Set<RpcLink>();
  readonly #answer: Answer;

  constructor(clock: Clock, network: Network, { datacenter, version }: ServerOptions) {
    const { host } = SERVER_ADDRESS;
    const log = { lastIndex: 1 };
    const catalog = (this.catalog = new Catalog(log));
    const keys = (this.keys = new Keys(log));
    const sessions = (this.sessions = new Sessions(clock, catalog, keys));
    const leader = formatEndpoint({ host, port: RPC_PORT });
    const fireEvent = this.#fireEvent.bind(this);
    this.#answer = answerCalls({ clock, datacenter, leader, catalog, keys, sessions, fireEvent });

    this.#transport = new MemoryTransport(network, SERVER_ADDRESS);
    this.gossip = new GossipServer(createContext({ clock: this.#gossipClock }), {
      name: SERVER_NAME,
      host,
      transport: this.#transport,
      datacenter,
      tags: { build: `${version}:tsagent` },
    });
    this.gossip.found();
    this.gossip.lead(catalog);
    this.gossip.pool.swim.changed.on(({ peer: { node, incarnation, state } }) => {
      const about = { Node: node.name, Incarnation: incarnation };
      if (state === "alive") this.#tellAll(messages.encode("alive", { ...about, ...nodeToWire(node) }));
      else
        this.#tellAll(
          messages.encode("dead", { ...about, From: state === "left" ? node.name : SERVER_NAME }),
        );
    });

    catalog.listMember(SERVER_NAME, "passing", { Address: host, Datacenter: datacenter });
    const service = { ID: CONSUL_SERVICE, Service: CONSUL_SERVICE, Address: "", Port: RPC_PORT };
    catalog.register({ node: { Node: SERVER_NAME }, service });
  }

  get isDown(): boolean {
    return this.#transport.isDeaf;
  }

  dial(events: LinkEvents): Link {
    const link: RpcLink = new RpcLink(events, this.#answer, () => this.#links.delete(link));
    this.#links.add(link);
    if (this.isDown) link.cut("ECONNREFUSED");
    return link;
  }

  /** The agent at `port` has stopped. This spares the pool the seconds that it takes to find that out. */
  noteStopped(name: string, port: number, how: "failed" | "left"): void {
    const { swim } = this.gossip.pool;
    const peer = swim.peers.get(name);
    if (peer?.node.port !== port) return;
    const death = { Node: name, Incarnation: peer.incarnation, From: how === "left" ? name : SERVER_NAME };
    swim.handleDead(death, messages.encode("dead", death));
    this.sessions.noteStopped(name);
  }

  /** The pool holds a failed member's name at its address for 30 s. This frees it for another address at once. */
  freeName(name: string, address: Endpoint): void {
    const { swim } = this.gossip.pool;
    const peer = swim.peers.get(name);
    if (peer?.state !== "dead" || sameAddress(peer.node, address)) return;
    // Only the living can leave.
    swim.handleAlive(peer.node, peer.incarnation + 1, () => undefined);
    this.noteStopped(name, peer.node.port, "left");
  }

  goDown(): void {
    this.#transport.isDeaf = true;
    this.#gossipClock.pause();
    for (const link of this.#links) link.cut("ECONNRESET");
    const { incarnation } = this.gossip.pool.swim;
    // A death that its subject reports would be a leave.
    this.#tellAll(messages.encode("dead", { Node: SERVER_NAME, Incarnation: incarnation, From: "" }));
  }

  comeBack(): void {
    this.#transport.isDeaf = false;
    this.#gossipClock.resume();
    this.gossip.pool.swim.skipIncarnation();
  }

  close(): void {
    this.#gossipClock.stop();
    void this.#transport.close();
  }

  #fireEvent(Name: string, payload: Uint8Array): void {
    const { serf } = this.gossip.pool;
    const Payload = Buffer.from(payload);
    const event = serfMessages.encode("userEvent", {
      LTime: serf.events.clock.time,
      Name,
      Payload,
      CC: false,
    });
    if (event.length > MAX_EVENT_BYTES)
      throw new Error(`user event exceeds configured limit of ${MAX_EVENT_BYTES} bytes`);
    serf.handle(event);
    this.#tellAll(userMessage(event));
  }

  #tellAll(message: Buffer): void {
    const { swim, messenger } = this.gossip.pool;
    for (const peer of swim.peers.all()) if (isLive(peer)) messenger.send(peer.node, message);
  }
}
