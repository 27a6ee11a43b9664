/** Learns how one member lists us from Serf's `_serf_conflict` query, where a push/pull would have it encode the pool. */
import { ipFromBytes } from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { randomInt } from "../../runtime/random.js";
import { settlesWithin } from "../../runtime/wait.js";
import type { Pool } from "../pool.js";
import { CONFLICT_QUERY, FLAG_NO_BROADCAST, STATUS_NUMBERS } from "../serf/queries.js";
import { userMessage } from "../wire/messages.js";
import { addressBytes, type GossipNode, sameAddress, tagsOf } from "../wire/node.js";
import { serfMessages } from "../wire/serf-messages.js";

/** From the ack, which shows only that the query is in the member's queue. */
const IGNORED_AFTER_MS = 200;
/** Serf answers no query that it has held for longer than its timeout. */
const QUERY_TIMEOUT_NS = 5_000_000_000n;
const JOINS_PER_TICK = 256;

/**
 * Sends our alive message to `member`, and resolves with whether it then lists us as we are. False also means that it
 * did not say. `queryTime` is the pool's query clock.
 */
export async function isListedBy(
  context: Context,
  pool: Pool,
  member: GossipNode,
  queryTime: bigint,
): Promise<boolean> {
  const { swim, serf, pinger, timings } = pool;
  const id = randomInt(context.random, 2 ** 32);
  let stopListening!: () => void;
  const answer = new Promise<boolean>((resolve) => {
    stopListening = serf.responses.on(({ ID, From, Payload }) => {
      if (ID === id && From === member.name) resolve(describes(Payload, swim.self));
    });
  });
  try {
    for (const time of timesToTry(context, queryTime)) {
      if (swim.leaving) break;
      // In one packet, because memberlist's `getNextMessage` then handles the alive message first.
      const parts = [swim.aliveMessage(), queryAbout(swim.self, id, time)];
      const heard = await Promise.race([answer, pinger.ping(member, timings.probeTimeoutMs, ...parts)]);
      if (heard === "silent") break;
      const waitMs = time < queryTime ? IGNORED_AFTER_MS : timings.probeTimeoutMs;
      if (await settlesWithin(context.clock, waitMs, answer)) return await answer;
    }
    return false;
  } finally {
    stopListening();
  }
}

/**
 * A query at the present time advances that one member's clock. If every join did so, it would soon take the queries
 * of others, such as `consul keyring`, for too old. So we ask one tick in the past. The present is for a member that
 * ignores this, as it does after a start, and for a rare join, because Serf keeps the ID of every query in a tick.
 */
function timesToTry({ random }: Context, now: bigint): bigint[] {
  return now <= 1n || randomInt(random, JOINS_PER_TICK) === 0 ? [now] : [now - 1n, now];
}

function queryAbout(self: GossipNode, ID: number, LTime: bigint): Buffer {
  const replyTo = { Addr: addressBytes(self), Port: self.port, SourceNode: self.name };
  const question = { Name: CONFLICT_QUERY, Payload: Buffer.from(self.name) };
  const manner = { Flags: FLAG_NO_BROADCAST, Timeout: QUERY_TIMEOUT_NS };
  return userMessage(serfMessages.encode("query", { LTime, ID, ...replyTo, ...question, ...manner }));
}

function describes(payload: Buffer, self: GossipNode): boolean {
  const { kind, body } = serfMessages.decode(payload);
  if (kind !== "conflictResponse" || body.Status !== STATUS_NUMBERS.alive) return false;
  const hasOurTags = Object.entries(tagsOf(self)).every(([name, value]) => body.Tags.get(name) === value);
  return hasOurTags && sameAddress({ host: ipFromBytes(body.Addr), port: body.Port }, self);
}
