import type { Pool } from "../../gossip/pool.js";
import { pushPullIntervalMs } from "../../gossip/swim/formulas.js";
import type { GossipNode } from "../../gossip/wire/node.js";
import { repeat } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { messageOf } from "../../runtime/errors.js";
import { randomInt } from "../../runtime/random.js";
import type { JoinLoop } from "./join-loop.js";
import { lists, standingIn } from "./standing.js";

const RECONNECT_INTERVAL_MS = 30_000;

/** The periodic exchanges that mend whatever gossip has missed. They run for as long as the clock lets them. */
export class Upkeep {
  readonly #context: Context;
  readonly #pool: Pool;
  readonly #loop: JoinLoop;

  constructor(context: Context, pool: Pool, loop: JoinLoop) {
    this.#context = context;
    this.#pool = pool;
    this.#loop = loop;
    const { clock, random } = context;
    const pushPullDelayMs = (): number => pushPullIntervalMs(pool.swim.size) * (0.75 + random() / 2);
    repeat(clock, pushPullDelayMs, () => {
      const [peer] = pool.swim.peers.pick(1, ({ state }) => state === "alive");
      if (peer) void this.pushPull(peer.node);
    });
    repeat(
      clock,
      () => RECONNECT_INTERVAL_MS,
      () => this.#reconnect(),
    );
  }

  /** Exchanges full state with one member. Never rejects. */
  async pushPull(node: GossipNode): Promise<void> {
    const pool = this.#pool;
    pool.noticePause();
    if (!pool.engaged || pool.swim.stale || pool.swim.leaving) return;
    try {
      const reply = await pool.messenger.pushPull(node, pool.state(false, !pool.udp.problem));
      if (!lists(reply, node.name, node)) return;
      this.#context.counters.add("gossip_push_pulls");
      const { kind } = standingIn(reply, pool.swim.self, node);
      await pool.merge(reply);
      if (kind === "absent") this.#loop.readmitted.emit();
      if (kind !== "listed") this.#loop.prompt();
    } catch (error) {
      this.#context.log.debug({ member: node.name, error: messageOf(error) }, "a push/pull failed");
    }
  }

  /** Heals partitions. The odds are such that the pool as a whole tries each failed member once per interval. */
  #reconnect(): void {
    const { members, swim } = this.#pool;
    const { random } = this.#context;
    const failed = members.departed("failed");
    if (!this.#loop.confirmed || random() * swim.size >= failed.length) return;
    // Failing is the usual outcome: most failed members are gone for good.
    this.#loop.joinOnce(failed[randomInt(random, failed.length)]!.node).catch(() => {});
  }
}
