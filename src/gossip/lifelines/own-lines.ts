import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { backoffMs, randomInt } from "../../runtime/random.js";
import type { PoolRules } from "../delegate.js";
import { OWN_LIFELINES } from "../limits.js";
import type { Pool } from "../pool.js";
import { isLive, type Peer } from "../swim/peer-table.js";
import type { Line, Transport } from "../transport.js";
import { encodeLifelineStream, type LifelineBody } from "../wire/lifeline-messages.js";
import { type GossipNode, sameAddress } from "../wire/node.js";

interface OwnLine {
  readonly holder: Peer;
  /** The holder's record when we asked. */
  readonly node: GossipNode;
  /** Good for one challenge, so that a replayed request is not confirmed. */
  readonly token: number;
  readonly cancelDeadline: Cancel;
  confirmed: boolean;
  connection?: Line;
}

type Dial = NonNullable<Transport["dialLine"]>;

const ASK_TIMEOUT_MS = 5_000;
const FIRST_RETRY_MS = 500;
const MAX_RETRY_MS = 30_000;

/** Keeps our own lifelines in place, each with a different member. */
export class OwnLines {
  readonly #context: Context;
  readonly #pool: Pool;
  readonly #dial: Dial;
  /** Kept apart from the other peers, because random draws would miss a few of us in a large pool. */
  readonly #candidates = new Set<Peer>();
  readonly #lines = new Map<Peer, OwnLine>();
  /** Requests in a row that came to nothing. */
  #failures = 0;
  #nextAskAt = 0;

  constructor(context: Context, pool: Pool, rules: PoolRules, dial: Dial) {
    this.#context = context;
    this.#pool = pool;
    this.#dial = dial;
    pool.swim.changed.on(({ peer }) => {
      const suits = isLive(peer) && rules.takesLifelines(peer.node);
      if (suits) this.#candidates.add(peer);
      else this.#candidates.delete(peer);
      const line = this.#lines.get(peer);
      if (line && !(suits && sameAddress(line.node, peer.node))) this.#release(line);
    });
  }

  get size(): number {
    return [...this.#lines.values()].filter(({ confirmed }) => confirmed).length;
  }

  /** Asks for those that we lack. Call it once per probe interval, while we are in the pool. */
  replenish(): void {
    const { clock, random } = this.#context;
    const { swim } = this.#pool;
    if (this.#lines.size >= OWN_LIFELINES || swim.stale || clock.now() < this.#nextAskAt) return;
    const free = [...this.#candidates].filter((peer) => !this.#lines.has(peer));
    while (free.length > 0 && this.#lines.size < OWN_LIFELINES) {
      void this.#ask(free.splice(randomInt(random, free.length), 1)[0]!);
    }
  }

  /** Confirms a request of ours that is still open, and keeps silent about any other. */
  answer({ Node, Holder, Token, Nonce }: LifelineBody<"challenge">): Buffer | undefined {
    const { swim } = this.#pool;
    const holder = swim.peers.get(Holder);
    const line = holder && this.#lines.get(holder);
    if (!line || line.confirmed || line.token !== Token || Node !== swim.self.name) return undefined;
    line.confirmed = true;
    line.cancelDeadline();
    this.#failures = 0;
    return encodeLifelineStream("confirm", { Nonce });
  }

  releaseAll(): void {
    for (const line of this.#lines.values()) this.#release(line);
  }

  async #ask(holder: Peer): Promise<void> {
    const { clock, random } = this.#context;
    const { swim, pinger, messenger, timings } = this.#pool;
    const { node } = holder;
    const end = (): void => this.#release(line);
    const line: OwnLine = {
      holder,
      node,
      token: randomInt(random, 2 ** 32),
      cancelDeadline: clock.after(ASK_TIMEOUT_MS, end),
      confirmed: false,
    };
    this.#lines.set(holder, line);

    // The holder must know our record, which gossip may not have brought it yet.
    const outcome = await pinger.ping(node, timings.probeTimeoutMs, swim.aliveMessage());
    if (outcome !== "acked" || this.#lines.get(holder) !== line) return end();
    const request = { Node: swim.self.name, Holder: node.name, Token: line.token };
    line.connection = this.#dial(node, {
      connected: (Port) =>
        line.connection!.write(messenger.seal(encodeLifelineStream("hold", { ...request, Port }))),
      closed: end,
    });
  }

  #release(line: OwnLine): void {
    if (this.#lines.get(line.holder) !== line) return;
    this.#lines.delete(line.holder);
    line.cancelDeadline();
    line.connection?.release();
    if (line.confirmed) return;
    const { clock, random } = this.#context;
    this.#failures++;
    this.#nextAskAt = clock.now() + backoffMs(random, this.#failures, FIRST_RETRY_MS, MAX_RETRY_MS);
  }
}
