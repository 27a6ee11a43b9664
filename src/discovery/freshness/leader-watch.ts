import type { Context } from "../../runtime/context.js";
import type { Upstream } from "../upstream.js";
import { type FollowedServer, PULSE_MS, PULSE_TIMEOUT_MS } from "./followed-server.js";
import { Rounds } from "./rounds.js";

export interface LeaderEvents {
  changed(): void;
  stalenessChanged(): void;
  stopped(): void;
}

/** Who leads one datacenter. A query that was forwarded to a leader stays there after that leader is deposed. */
export class LeaderWatch {
  readonly rounds: Rounds;
  /** Since when the datacenter has had no leader that we can reach. */
  staleSince: number | undefined;
  #leader: string | undefined;

  constructor(
    { clock, random, counters }: Context,
    upstream: Upstream,
    followed: FollowedServer,
    datacenter: string,
    events: LeaderEvents,
  ) {
    const run = async (): Promise<void> => {
      await followed.rounds.first;
      counters.add("freshness_checks");
      const options = { server: followed.server, retry: false, timeoutMs: PULSE_TIMEOUT_MS };
      const leader = await upstream
        .call("Status.Leader", { Datacenter: datacenter }, options)
        .catch(() => "");
      const before = this.#leader;
      this.#leader = leader;
      if (leader === before) return;
      this.staleSince = leader ? undefined : clock.now();
      // In this order, so that an answer from the old leader is never current again.
      if (leader && before !== undefined) events.changed();
      events.stalenessChanged();
    };
    this.rounds = new Rounds(clock, {
      delayMs: () => PULSE_MS * (1 - random() / 10),
      run,
      stopped: events.stopped,
    });
  }
}
