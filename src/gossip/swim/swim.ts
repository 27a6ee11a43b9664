import type { Context } from "../../runtime/context.js";
import { Topic } from "../../runtime/topic.js";
import type { GossipDelegate, PoolRules } from "../delegate.js";
import { MAX_MEMBERS } from "../limits.js";
import { type Body, messages } from "../wire/messages.js";
import { type GossipNode, nodeToWire, sameAddress } from "../wire/node.js";
import type { NodeRecord } from "../wire/stream.js";
import type { Broadcasts } from "./broadcasts.js";
import { isLive, type Peer, type PeerState, PeerTable } from "./peer-table.js";

type SwimDelegate = Pick<PoolRules, "admits" | "allowsHost" | "isServer"> & Pick<GossipDelegate, "isLeaving">;

/** memberlist's `GossipToTheDeadTime`: so long is a dead member gossiped to, and its name tied to its address. */
export const GOSSIP_TO_THE_DEAD_MS = 30_000;
const MAX_INCARNATION = 0xffffffff;

/** Who is in the pool: SWIM's rules for alive, suspect and dead messages. The timers are the Detector's. */
export class Swim {
  readonly peers: PeerTable;
  /** The servers among them that are alive or suspect. A member that can reach none is the one cut off. */
  readonly servers = new Set<Peer>();
  /** A peer's state or record has changed. `was` is undefined for a new one. */
  readonly changed = new Topic<{ peer: Peer; was: PeerState | undefined }>();
  readonly suspected = new Topic<{ peer: Peer; accuser: string; message: Buffer }>();
  readonly refuted = new Topic<"suspect" | "dead" | "outdated">();
  /** Someone claims our name at another address. */
  readonly contested = new Topic<GossipNode>();
  readonly wentStale = new Topic();
  self: GossipNode;
  incarnation = 1;
  /** We were paused or cut off, and have had no push/pull since. Meanwhile we gossip nothing about others. */
  stale = false;
  /** Goes up each time that our view goes stale. A record last confirmed in an earlier epoch is not passed on. */
  epoch = 0;
  readonly #context: Context;
  readonly #broadcasts: Broadcasts;
  readonly #delegate: SwimDelegate;

  constructor(context: Context, self: GossipNode, broadcasts: Broadcasts, delegate: SwimDelegate) {
    this.#context = context;
    this.self = self;
    this.#broadcasts = broadcasts;
    this.#delegate = delegate;
    this.peers = new PeerTable(context.random);
  }

  get size(): number {
    return this.peers.liveCount + 1;
  }

  get leaving(): boolean {
    return this.#delegate.isLeaving();
  }

  serverNodes(): GossipNode[] {
    return [...this.servers].map(({ node }) => node);
  }

  aliveMessage(): Buffer {
    const { self } = this;
    return messages.encode("alive", { Node: self.name, Incarnation: this.incarnation, ...nodeToWire(self) });
  }

  /** Makes our next alive message override anything said at `incarnation`. */
  skipIncarnation(incarnation = 0): void {
    this.incarnation = Math.min(MAX_INCARNATION, Math.max(this.incarnation, incarnation) + 1);
  }

  /** `message` is what to pass on if this is news. */
  handleAlive(node: GossipNode, incarnation: number, message: () => Buffer | undefined): void {
    if (node.name === this.self.name) return this.#handleOwnAlive(node, incarnation);
    const known = this.peers.get(node.name);
    if (known && !this.#supersedes(node, incarnation, known)) return;
    if (node.host !== known?.node.host && this.#delegate.allowsHost?.(node.host) === false)
      return this.#context.counters.add("gossip_outside_allowed_cidrs");
    if (node.meta !== known?.node.meta && !this.#delegate.admits(node)) return;
    if (!known && this.peers.size >= MAX_MEMBERS) return this.#context.counters.add("gossip_members_refused");

    const isNews = known?.state !== "lost" || incarnation > known.incarnation;
    const peer: Peer = known ?? {
      node,
      incarnation,
      state: "alive",
      responsive: true,
      epoch: -1,
      slot: -1,
      lastRttUs: -1,
      earlierRttUs: -1,
    };
    if (isNews) peer.responsive = true;
    if (!this.stale) peer.epoch = this.epoch;
    // A probe tells by identity that a record was replaced, and a caching codec may give the same one again.
    peer.node = node === known?.node ? { ...node } : node;
    peer.incarnation = incarnation;
    this.#setState(peer, "alive", known?.state);
    const news = isNews && message();
    if (news) this.broadcast(peer, news);
  }

  handleSuspect({ Node, Incarnation, From }: Body<"suspect">, message: Buffer): void {
    if (Node === this.self.name) return this.#refute("suspect", Incarnation);
    const peer = this.peers.get(Node);
    if (!peer || !isLive(peer) || Incarnation < peer.incarnation || this.stale) return;
    peer.incarnation = Incarnation;
    peer.state = "suspect";
    this.suspected.emit({ peer, accuser: From, message });
  }

  handleDead({ Node, Incarnation, From }: Body<"dead">, message: Buffer): void {
    if (Node === this.self.name) return this.#refute("dead", Incarnation);
    const peer = this.peers.get(Node);
    if (!peer || peer.state === "dead" || peer.state === "left" || Incarnation < peer.incarnation) return;
    peer.incarnation = Incarnation;
    this.#setState(peer, From === Node ? "left" : "dead", peer.state);
    this.broadcast(peer, message);
  }

  /** Lists a peer as failed without telling anyone. */
  markLost(peer: Peer): void {
    this.#setState(peer, "lost", peer.state);
    this.#broadcasts.withdraw("members", peer.node.name);
  }

  /** Drops a suspicion that we no longer believe. The suspect's own refutation clears it elsewhere. */
  clearSuspicion(peer: Peer): void {
    if (peer.state !== "suspect") return;
    peer.state = "alive";
    this.#broadcasts.withdraw("members", peer.node.name);
  }

  /** A peer has answered us itself. */
  heardFrom(peer: Peer): void {
    peer.responsive = true;
    peer.epoch = this.epoch;
  }

  /** Stops trusting what we know of others, until a fresh push/pull leads to `markCurrent`. */
  markStale(): void {
    this.stale = true;
    this.epoch++;
    this.#broadcasts.clear(["members"]);
    for (const server of this.servers) server.responsive = false;
    this.wentStale.emit();
  }

  markCurrent(): void {
    this.stale = false;
  }

  broadcast(peer: Peer, message: Buffer): void {
    if (!this.stale) this.#broadcasts.add("members", message, peer.node.name);
  }

  ownRecord(): NodeRecord {
    return { node: this.self, incarnation: this.incarnation, state: this.leaving ? "left" : "alive" };
  }

  /** For a push/pull. Listing a member that the pool has forgotten would bring it back, so unconfirmed ones are left out. */
  records(): NodeRecord[] {
    const records = [this.ownRecord()];
    for (const { node, incarnation, state, responsive, epoch } of this.peers.all()) {
      const confirmed = epoch === this.epoch && (state !== "alive" || responsive);
      if (state === "left" || (state !== "lost" && confirmed)) records.push({ node, incarnation, state });
    }
    return records;
  }

  #supersedes(node: GossipNode, incarnation: number, known: Peer): boolean {
    const moved = node.addr !== known.node.addr || node.port !== known.node.port;
    // A lost peer was never told of its death, so it has had no cause to raise its incarnation.
    if (!moved)
      return known.state === "lost" ? incarnation >= known.incarnation : incarnation > known.incarnation;
    if (known.state === "left" || known.state === "lost") return true;
    this.#context.counters.add("gossip_name_conflicts");
    return false;
  }

  #handleOwnAlive(node: GossipNode, incarnation: number): void {
    if (!sameAddress(node, this.self)) return this.contested.emit(node);
    const current = incarnation === this.incarnation && node.meta === this.self.meta;
    if (!current) this.#refute("outdated", incarnation);
  }

  #refute(claim: "suspect" | "dead" | "outdated", incarnation: number): void {
    if (this.leaving || incarnation < this.incarnation || incarnation === MAX_INCARNATION) return;
    this.skipIncarnation(incarnation);
    this.#context.counters.add("gossip_refutations");
    this.refuted.emit(claim);
  }

  #setState(peer: Peer, state: PeerState, was: PeerState | undefined): void {
    this.peers.setState(peer, state, this.#context.clock.now());
    if (isLive(peer) && this.#delegate.isServer(peer.node)) this.servers.add(peer);
    else this.servers.delete(peer);
    this.changed.emit({ peer, was });
  }
}
