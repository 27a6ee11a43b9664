import type { Server } from "../../rpc/caller.js";
import { isSameServer } from "../../rpc/server-pool.js";
import type { QueryMeta } from "../../rpc/types.js";
import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import type { Upstream } from "../upstream.js";
import { Rounds } from "./rounds.js";

export const PULSE_MS = 5_000;
export const PULSE_TIMEOUT_MS = 5_000;
/** A leader contacts each follower at least once a second, under any `raft_multiplier` up to the default. */
const MAX_LAST_CONTACT_MS = 3_000;
/** Answers are called current for this long after the server was last shown to be in touch with the leader. */
const VOUCHED_MS = 13_000;
/** Moving costs a download for each watch, so watches follow the rebalancing of calls only this often. */
const STAY_MS = 30 * 60_000;

/** The cheapest read that needs no ACL rule: the checks of a node that does not exist. */
const PULSE = { Node: "tsagent pulse", AllowStale: true, Token: "" };

export interface FollowedServerEvents {
  moved(): void;
  stalenessChanged(): void;
}

/**
 * The one server that holds all our open queries. A server that is cut off from the others holds them in silence,
 * so we keep asking when it last heard from the leader, and move to another when it is out of touch.
 */
export class FollowedServer {
  readonly rounds: Rounds;
  server: Server | undefined;
  /** Since when no server has been able to vouch for its answers. */
  staleSince: number | undefined;
  readonly #context: Context;
  readonly #upstream: Upstream;
  readonly #events: FollowedServerEvents;
  #chosenAt = 0;
  #cancelExpiry: Cancel | undefined;

  constructor(context: Context, upstream: Upstream, events: FollowedServerEvents) {
    this.#context = context;
    this.#upstream = upstream;
    this.#events = events;
    this.rounds = new Rounds(context.clock, {
      delayMs: () => PULSE_MS * (1 - context.random() / 10),
      run: () => this.#round(),
      stopped: () => {
        this.#cancelExpiry?.();
        this.server = this.staleSince = undefined;
      },
    });
    upstream.listChanged.on(() => {
      const isListed = upstream.list().some((listed) => this.#isFollowed(listed));
      if (!isListed || this.staleSince !== undefined) void this.rounds.now();
    });
  }

  async #round(): Promise<void> {
    const { clock } = this.#context;
    let firstToAnswer: Server | undefined;
    for (const server of this.#candidates()) {
      const sentAt = clock.now();
      const meta = await this.#pulse(server);
      if (this.rounds.isStopped) return;
      if (!meta) continue;
      firstToAnswer ??= server;
      const lastContactMs = Number(meta.LastContact) / 1e6;
      if (!meta.KnownLeader || lastContactMs > MAX_LAST_CONTACT_MS) continue;
      this.#follow(server);
      return this.#vouchFrom(sentAt - lastContactMs);
    }
    // With no leader anywhere, a server that answers still gives a stale answer.
    this.#follow(firstToAnswer ?? this.#candidates()[0]);
    this.#setStaleSince(this.staleSince ?? clock.now());
  }

  #candidates(): Server[] {
    const listed = this.#upstream.list();
    const stays = this.#context.clock.now() - this.#chosenAt < STAY_MS;
    if (!stays) this.#chosenAt = this.#context.clock.now();
    const followed = stays ? listed.filter((server) => this.#isFollowed(server)) : [];
    return [...followed, ...listed.filter((server) => !followed.includes(server))];
  }

  #pulse(server: Server): Promise<QueryMeta | undefined> {
    this.#context.counters.add("freshness_checks");
    return this.#upstream
      .call("Health.NodeChecks", PULSE, { server, timeoutMs: PULSE_TIMEOUT_MS })
      .catch(() => undefined);
  }

  #isFollowed(server: Server): boolean {
    return this.server !== undefined && isSameServer(this.server, server);
  }

  #follow(server: Server | undefined): void {
    if (server ? this.#isFollowed(server) : !this.server) return;
    const before = this.server;
    this.server = server;
    this.#chosenAt = this.#context.clock.now();
    if (before && server)
      this.#context.log.info({ from: before.name, to: server.name }, "moving our watches");
    if (!this.rounds.first) this.#events.moved();
  }

  #vouchFrom(contactAt: number): void {
    const { clock } = this.#context;
    this.#cancelExpiry?.();
    this.#cancelExpiry = clock.after(contactAt + VOUCHED_MS - clock.now(), () =>
      this.#setStaleSince(this.staleSince ?? contactAt),
    );
    this.#setStaleSince(undefined);
  }

  #setStaleSince(since: number | undefined): void {
    if (since === this.staleSince) return;
    this.staleSince = since;
    this.#events.stalenessChanged();
  }
}
