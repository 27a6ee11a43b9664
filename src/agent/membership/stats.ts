import type { Pool } from "../../gossip/pool.js";

/** The `serf_lan` figures of `consul info`, and `member_queue`, which Consul does not show. */
export function serfStats(pool: Pool): Record<string, string> {
  const { roster, serf, outbox, detector, vivaldi, link } = pool;
  const figures = {
    members: roster.size + 1,
    failed: roster.departed("failed").length,
    left: roster.departed("left").length,
    health_score: detector.healthScore,
    member_time: serf.memberClock.time,
    event_time: serf.events.clock.time,
    query_time: serf.queries.recent.clock.time,
    member_queue: outbox.sizeOf("own") + outbox.sizeOf("members"),
    intent_queue: outbox.sizeOf("intents"),
    event_queue: outbox.sizeOf("events"),
    query_queue: outbox.sizeOf("queries"),
    encrypted: link.envelope.keyring !== undefined,
    coordinate_resets: vivaldi.resets,
  };
  return Object.fromEntries(Object.entries(figures).map(([name, value]) => [name, String(value)]));
}
