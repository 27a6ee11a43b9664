import type { Pool } from "../../gossip/pool.js";

/** The `serf_lan` figures of `consul info`, and `member_queue`, which Consul does not show. */
export function serfStats(pool: Pool): Record<string, string> {
  const { members, serf, broadcasts, detector, vivaldi, messenger } = pool;
  const figures = {
    members: members.size + 1,
    failed: members.departed("failed").length,
    left: members.departed("left").length,
    health_score: detector.healthScore,
    member_time: serf.memberClock.time,
    event_time: serf.events.clock.time,
    query_time: serf.queries.recent.clock.time,
    member_queue: broadcasts.sizeOf("own") + broadcasts.sizeOf("members"),
    intent_queue: broadcasts.sizeOf("intents"),
    event_queue: broadcasts.sizeOf("events"),
    query_queue: broadcasts.sizeOf("queries"),
    encrypted: messenger.envelope.keyring !== undefined,
    coordinate_resets: vivaldi.resets,
  };
  return Object.fromEntries(Object.entries(figures).map(([name, value]) => [name, String(value)]));
}
