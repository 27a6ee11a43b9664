import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { randomInt } from "../../runtime/random.js";
import type { PoolRules } from "../delegate.js";
import { MAX_HELD_LIFELINES } from "../limits.js";
import type { Pool } from "../pool.js";
import { isLive, type Peer } from "../swim/peer-table.js";
import type { InboundStream, LineEnding } from "../transport.js";
import { encodeLifelineStream, type LifelineBody, lifelineMessages } from "../wire/lifeline-messages.js";
import { type GossipNode, sameAddress } from "../wire/node.js";
import { declareIfCrashed } from "./verdict.js";

interface HeldLine {
  readonly member: Peer;
  /** The member's record when it asked. */
  readonly node: GossipNode;
  /** No proxy is on the way, so a close comes from the member's own kernel. */
  readonly direct: boolean;
  readonly hangUp: Cancel;
  confirmed: boolean;
}

const CHALLENGE_TIMEOUT_MS = 2_000;

/** Holds other members' lifelines, and acts when one ends. */
export class HeldLines {
  readonly #context: Context;
  readonly #pool: Pool;
  readonly #rules: PoolRules;
  readonly #lines = new Set<HeldLine>();
  /** Challenges, probes and verdicts under way. They can outlast their lines, so they too bar new ones. */
  #busy = 0;

  constructor(context: Context, pool: Pool, rules: PoolRules) {
    this.#context = context;
    this.#pool = pool;
    this.#rules = rules;
    pool.swim.changed.on(({ peer }) => {
      for (const line of this.#lines) {
        if (line.member === peer && !(this.#suits(peer) && sameAddress(line.node, peer.node)))
          this.#drop(line);
      }
    });
  }

  get size(): number {
    return [...this.#lines].filter(({ confirmed }) => confirmed).length;
  }

  /** A request that we do not take up is closed like any other stream, and the member asks elsewhere. */
  consider(request: LifelineBody<"hold">, stream: InboundStream): void {
    const { swim } = this.#pool;
    const member = swim.peers.get(request.Node);
    if (!member || !this.#suits(member) || request.Holder !== swim.self.name || swim.leaving) return;
    if (Math.max(this.#lines.size, this.#busy) >= MAX_HELD_LIFELINES) {
      return this.#context.counters.add("gossip_lifelines_refused");
    }
    const line: HeldLine = {
      member,
      node: member.node,
      // A proxy makes a connection of its own, from another port. NAT mostly keeps the port, and ends nothing itself.
      direct: request.Port === stream.remotePort,
      hangUp: stream.hold((how) => this.#onEnded(line, how)),
      confirmed: false,
    };
    this.#lines.add(line);
    this.#track(this.#challenge(line, request));
  }

  /**
   * Asks the member, at its own address, whether the request is its own and is new. The answer also shows that
   * nothing between us refuses connections to that port while the member lives.
   */
  async #challenge(line: HeldLine, { Node, Holder, Token }: LifelineBody<"hold">): Promise<void> {
    const Nonce = randomInt(this.#context.random, 2 ** 32);
    const challenge = encodeLifelineStream("challenge", { Node, Holder, Token, Nonce });
    line.confirmed = await this.#pool.messenger
      .request(line.node, challenge, CHALLENGE_TIMEOUT_MS)
      .then((reply) => {
        const answer = reply?.kind === "user" ? lifelineMessages.decode(reply.payload) : undefined;
        return answer?.kind === "confirm" && answer.body.Nonce === Nonce;
      })
      .catch(() => false);
    if (!line.confirmed || !this.#lines.has(line)) return this.#drop(line);
    for (const other of this.#lines) {
      if (other !== line && other.member === line.member && other.confirmed) this.#drop(other);
    }
  }

  #onEnded(line: HeldLine, how: LineEnding): void {
    const pool = this.#pool;
    this.#lines.delete(line);
    pool.noticePause();
    if (how === "released" || !line.confirmed || !pool.announced || pool.swim.leaving) return;
    this.#context.counters.add("gossip_lifelines_lost");
    this.#track(pool.detector.probe(line.member));
    if (how === "closed" && line.direct) this.#track(declareIfCrashed(this.#context, pool, line.member));
  }

  #track(work: Promise<void>): void {
    this.#busy++;
    void work.finally(() => this.#busy--);
  }

  #suits(peer: Peer): boolean {
    return isLive(peer) && this.#rules.takesLifelines(peer.node);
  }

  #drop(line: HeldLine): void {
    this.#lines.delete(line);
    line.hangUp();
  }
}
