import { type Random, randomInt, shuffle } from "../../runtime/random.js";
import { TurnoverMap } from "../../runtime/turnover-map.js";
import type { GossipNode } from "../wire/node.js";
import type { NodeState } from "../wire/stream.js";

/** `lost` is a death that only we believe in. Nobody is told of it, and any word that the peer lives undoes it. */
export type PeerState = NodeState | "lost";

export interface Peer {
  node: GossipNode;
  incarnation: number;
  state: PeerState;
  /** False from a probe that it did not answer itself until one that it does. */
  responsive: boolean;
  /** The last `Swim.epoch` in which this record was confirmed. */
  epoch: number;
  /** Its place in the probe list, or -1. */
  slot: number;
  /** Its last two round-trip times, or -1, for the network coordinate. V8 keeps whole numbers in the object itself. */
  lastRttUs: number;
  earlierRttUs: number;
}

export function isLive({ state }: { state: PeerState }): boolean {
  return state === "alive" || state === "suspect";
}

/** Random draws per peer wanted. It bounds the cost of choosing, whatever the size of the pool. */
const DRAWS_PER_PICK = 10;

/** The other members. No operation's cost grows with their number. */
export class PeerTable {
  readonly #random: Random;
  readonly #byName = new TurnoverMap<string, Peer>();
  /** The live, and the dead, who may yet refute. Those before `#probeIndex` have been probed in this pass. */
  readonly #probeList: Peer[] = [];
  #probeIndex = 0;
  /** When each peer that is not live stopped being so, oldest first. */
  readonly #goneAt = new Map<Peer, number>();

  constructor(random: Random) {
    this.#random = random;
  }

  get size(): number {
    return this.#byName.size;
  }

  get liveCount(): number {
    return this.#byName.size - this.#goneAt.size;
  }

  get(name: string): Peer | undefined {
    return this.#byName.get(name);
  }

  all(): Iterable<Peer> {
    return this.#byName.values();
  }

  /** Adds the peer if it is new. */
  setState(peer: Peer, state: PeerState, now: number): void {
    peer.state = state;
    this.#byName.set(peer.node.name, peer);
    this.#goneAt.delete(peer);
    if (!isLive(peer)) this.#goneAt.set(peer, now);
    if (state === "left" || state === "lost") {
      this.#unlist(peer);
    } else if (peer.slot < 0) {
      peer.slot = this.#probeList.length;
      this.#probeList.push(peer);
    }
  }

  forgetGoneBefore(time: number): void {
    for (const [peer, goneAt] of this.#goneAt) {
      if (goneAt >= time) return;
      this.#unlist(peer);
      this.#goneAt.delete(peer);
      this.#byName.delete(peer.node.name);
    }
  }

  /** Every live peer once in each pass, in a fresh random order. */
  nextToProbe(): Peer | undefined {
    while (this.liveCount > 0) {
      if (this.#probeIndex >= this.#probeList.length) this.#probeIndex = 0;
      const peer =
        this.#probeList[
          this.#probeIndex + randomInt(this.#random, this.#probeList.length - this.#probeIndex)
        ]!;
      this.#move(peer, this.#probeIndex);
      this.#probeIndex++;
      if (isLive(peer)) return peer;
    }
    return undefined;
  }

  /** Up to `count` different peers from the probe list, at random. */
  pick(count: number, suits: (peer: Peer) => boolean = () => true): Peer[] {
    const draws = count * DRAWS_PER_PICK;
    if (this.#probeList.length <= draws)
      return shuffle(this.#random, this.#probeList.filter(suits)).slice(0, count);
    const picked = new Set<Peer>();
    for (let draw = 0; draw < draws && picked.size < count; draw++) {
      const peer = this.#probeList[randomInt(this.#random, this.#probeList.length)]!;
      if (suits(peer)) picked.add(peer);
    }
    return [...picked];
  }

  #unlist(peer: Peer): void {
    if (peer.slot < 0) return;
    if (peer.slot < this.#probeIndex) {
      // By way of the last probed slot, so that no other peer crosses the index.
      this.#probeIndex--;
      this.#move(peer, this.#probeIndex);
    }
    this.#move(peer, this.#probeList.length - 1);
    this.#probeList.pop();
    peer.slot = -1;
  }

  #move(peer: Peer, slot: number): void {
    const displaced = this.#probeList[slot]!;
    displaced.slot = peer.slot;
    this.#probeList[displaced.slot] = displaced;
    peer.slot = slot;
    this.#probeList[slot] = peer;
  }
}
