import type { Endpoint } from "../runtime/address.js";
import { repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { messageOf, type TsagentError } from "../runtime/errors.js";
import type { Topic } from "../runtime/topic.js";
import { Admission } from "./join/admission.js";
import { listsMember } from "./join/standing.js";
import { leavePool } from "./leave.js";
import type { ExchangeOptions } from "./messenger.js";
import { Pool, type PoolOptions } from "./pool.js";
import type { Coordinate } from "./serf/coordinate.js";
import type { MemberTable } from "./serf/member-table.js";
import type { UserEvent } from "./serf/serf.js";
import { pushPullIntervalMs } from "./swim/formulas.js";
import type { EnvelopeOptions } from "./wire/envelope.js";
import type { Keyring } from "./wire/keyring.js";
import { createNode, type GossipNode, type Tags, tagsOf } from "./wire/node.js";
import type { PoolState } from "./wire/stream.js";

export type { PoolOptions };

/** All that the agent sees of gossip, much as Consul sees `serf.Serf`. The agent decides when to join and leave. */
export interface Gossip {
  readonly self: GossipNode;
  /** Everyone but us. */
  readonly members: Pick<MemberTable, "size" | "get" | "all" | "departed" | "events">;
  /** The members that are alive or suspect, with us. */
  readonly liveCount: number;
  /** We were paused or cut off, and no peer has shown us its state since. */
  readonly stale: boolean;
  /** A server answered when we last tried it. */
  readonly serverAnswers: boolean;
  readonly udp: { readonly problem: TsagentError | undefined; readonly changed: Topic };
  readonly userEvents: Topic<UserEvent>;
  readonly keyring: Keyring | undefined;
  /** Those that are alive or suspect. */
  servers(): GossipNode[];
  coordinate(): Coordinate;
  /** The `serf_lan` figures of `consul info`, with our own for the member queue and lifelines. */
  stats(): Record<string, number | bigint | boolean>;

  /** Reads a peer's state, and leaves no trace in its pool. */
  peek(peer: Endpoint, options: ExchangeOptions): Promise<PoolState>;
  /** Whether `peek` read this state from ourselves. */
  isOwnState(state: PoolState): boolean;
  /** Gets the peer's pool to list us. `seen` is what `peek` has just read from it. One call at a time. */
  join(peer: Endpoint, seen: PoolState): Promise<{ wasListed: boolean }>;
  /** Tells the servers of us, and gossips a join intent. */
  broadcastJoin(): void;
  /** Stops acting under our name, without telling anyone. */
  withdraw(): void;
  /** Only before we have announced ourselves. */
  setAddress(address: Endpoint): void;
  setTags(tags: Tags): void;
  setEncryption(options: EnvelopeOptions): void;
  forceLeave(name: string, prune: boolean): void;
  /** Stores the keyring as it is now, after any earlier save. */
  saveKeys(): Promise<void>;
  /** `midJoin`: we may not have merged all the members that have heard of us. */
  leave(options: { midJoin: boolean }): Promise<void>;
}

/** Its timers run for as long as `context.clock` lets them. Tests pass in a `pool` that they can look into. */
export function createGossip(
  context: Context,
  options: PoolOptions,
  pool = new Pool(context, options),
): Gossip {
  const { swim, serf, members, messenger, broadcasts } = pool;
  const { delegate, rules } = options;
  const admission = new Admission(context, pool, rules);
  reportEvents(pool, options);

  /** memberlist's periodic exchange, which mends whatever gossip has missed. It also shows how the peer lists us. */
  async function pushPull(peer: GossipNode): Promise<void> {
    pool.noticePause();
    if (!pool.announced || swim.stale || swim.leaving) return;
    try {
      const reply = await messenger.pushPull(
        peer,
        pool.localState({ join: false, onlyUs: !!pool.udp.problem }),
      );
      if (!listsMember(reply, peer.name, peer)) return;
      context.counters.add("gossip_push_pulls");
      const { kind } = admission.standingWith(peer, reply);
      await pool.merge(reply);
      if (kind !== "listed") delegate.notify(kind === "absent" ? "dropped" : "mislisted");
    } catch (error) {
      context.log.debug({ member: peer.name, error: messageOf(error) }, "a push/pull failed");
    }
  }
  const pushPullDelayMs = (): number => pushPullIntervalMs(swim.size) * (0.75 + context.random() / 2);
  repeat(context.clock, pushPullDelayMs, () => {
    const [peer] = swim.peers.pick(1, ({ state }) => state === "alive");
    if (peer) void pushPull(peer.node);
  });

  return {
    get self() {
      return swim.self;
    },
    members,
    get liveCount() {
      return swim.size;
    },
    get stale() {
      return swim.stale;
    },
    get serverAnswers() {
      return [...swim.servers].some(({ responsive }) => responsive);
    },
    udp: pool.udp,
    userEvents: serf.userEvents,
    get keyring() {
      return messenger.keyring;
    },
    servers: () => swim.serverNodes(),
    coordinate: () => pool.vivaldi.coordinate,
    stats: () => ({
      members: members.size + 1,
      failed: members.departed("failed").length,
      left: members.departed("left").length,
      health_score: pool.detector.healthScore,
      member_time: serf.memberClock.time,
      event_time: serf.events.clock.time,
      query_time: serf.queries.recent.clock.time,
      member_queue: broadcasts.sizeOf("own") + broadcasts.sizeOf("members"),
      intent_queue: broadcasts.sizeOf("intents"),
      event_queue: broadcasts.sizeOf("events"),
      query_queue: broadcasts.sizeOf("queries"),
      lifelines: pool.lifelines?.own.size ?? 0,
      lifelines_held: pool.lifelines?.held.size ?? 0,
      encrypted: messenger.keyring !== undefined,
      coordinate_resets: pool.vivaldi.resets,
    }),

    peek: (peer, peekOptions) => admission.peek(peer, peekOptions),
    isOwnState: ({ sender }) => sender === pool.sender,
    join: (peer, seen) => admission.join(peer, seen),
    broadcastJoin: () => pool.broadcastAlive(serf.ownIntent("join")),
    withdraw: () => pool.withdraw(),
    setAddress(address) {
      swim.self = createNode(swim.self.name, address, tagsOf(swim.self));
    },
    setTags(tags) {
      swim.self = createNode(swim.self.name, swim.self, tags);
      swim.skipIncarnation();
      pool.broadcastAlive();
      if (pool.udp.problem) for (const server of swim.serverNodes()) void pushPull(server);
    },
    setEncryption: (encryption) => pool.setEncryption(encryption),
    forceLeave: (name, prune) => serf.handle(serf.leaveIntentFor(name, prune)),
    saveKeys: () => pool.keyQueries.save(),
    leave: ({ midJoin }) =>
      leavePool(context, pool, admission.contacted, midJoin).finally(() => pool.withdraw()),
  };
}

/** Passes on what SWIM and Serf find out about us and the servers. */
function reportEvents({ swim, serf }: Pool, { delegate, rules }: PoolOptions): void {
  swim.contested.on(() => delegate.notify("nameContested"));
  swim.wentStale.on(() => delegate.notify("wentStale"));
  swim.refuted.on((claim) => {
    if (claim === "dead") delegate.notify("dropped");
  });
  serf.forcedOut.on(({ prune }) => {
    if (prune) delegate.notify("pruned");
  });
  swim.changed.on(({ peer, was }) => {
    const wasLive = was === "alive" || was === "suspect";
    if (!wasLive && swim.servers.has(peer)) delegate.notify("serverAppeared");
    if (wasLive && swim.servers.size === 0 && rules.isServer(peer.node)) delegate.notify("lastServerLost");
  });
}
