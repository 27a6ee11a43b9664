/** What a member does with each message that arrives. */
import type { Endpoint } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import { TsagentError } from "../runtime/errors.js";
import { isElsewhere, standingIn } from "./join/standing.js";
import type { MessageHandlers } from "./messenger.js";
import type { Pool, PoolOptions } from "./pool.js";
import { isLifelineMessage } from "./wire/lifeline-messages.js";
import { malformed } from "./wire/message-set.js";
import { type Message, messages } from "./wire/messages.js";
import { encodePoolState, type PoolState } from "./wire/stream.js";

export function inboundHandlers({ counters }: Context, pool: Pool, options: PoolOptions): MessageHandlers {
  const { swim, serf, pinger, messenger } = pool;
  /** A ping names its target, so that a later holder of the address does not answer for it. */
  const isForUs = (name: string): boolean => name === "" || name === swim.self.name;

  function handleMessage(message: Message, from: Endpoint): void {
    if (message.kind === "ack") return pinger.handleAck(message.body);
    if (message.kind === "nack") return pinger.handleNack(message.body);
    if (!pool.announced) return;
    if (message.kind === "user") return serf.handle(message.payload);
    const { kind, body, raw } = message;
    switch (kind) {
      case "ping":
        if (!isForUs(body.Node)) return;
        return pinger.answerPing(body, from, options.coordinates ? pool.vivaldi.ackPayload() : undefined);
      case "indirectPing":
        return pinger.relay(body, from, pool.timings.probeTimeoutMs);
      case "alive":
        if (options.rules.allowsHost?.(from.host) === false)
          return counters.add("gossip_outside_allowed_cidrs");
        return swim.handleAlive(messenger.codec.nodeFromWire(body.Node, body), body.Incarnation, () => raw);
      case "suspect":
        return swim.handleSuspect(body, raw);
      case "dead":
        return swim.handleDead(body, raw);
      case "error":
        throw malformed("an error message does not belong in a datagram");
    }
  }

  async function answerPushPull(theirs: PoolState): Promise<Buffer> {
    // Peers dial failed members from time to time, and our record in a reply would revive us.
    pool.throwIfAside();
    // What arrives just after a pause may have waited in the kernel for all of it.
    const mayBeStale = pool.announced && swim.stale && !theirs.join;
    if (theirs.records.length > 0 && !mayBeStale) {
      throwUnlessMergeable(theirs);
      const invited = !pool.announced;
      if (invited) pool.announce();
      // memberlist replies first. We merge first, so that a joiner sees from our reply that it is in.
      await pool.merge(theirs);
      if (invited) options.delegate.notify("invited");
    }
    counters.add("gossip_push_pulls_answered");
    // Without UDP our view lags, so we give it only to a joiner, who has none.
    const onlyUs = pool.udp.problem !== undefined && !theirs.join;
    return encodePoolState(pool.localState({ join: theirs.join, onlyUs }), messenger.pause, messenger.codec);
  }

  function throwUnlessMergeable(theirs: PoolState): void {
    if (swim.leaving) throw new TsagentError("CLOSED", "this agent is leaving the pool");
    // The routine push/pulls of our own pool need no check.
    if (pool.announced && !theirs.join) return;
    for (const record of theirs.records) {
      const refusal = options.rules.refusalFor(record);
      if (refusal) throw refusal;
    }
    const standing = standingIn(theirs, swim.self);
    if (!pool.announced && (isElsewhere(standing) || standing.kind === "stuck")) {
      throw new TsagentError("NAME_CONFLICT", "the pool has another record under this agent's name");
    }
  }

  return {
    packet(contents, from) {
      pool.noticePause();
      pool.udp.sawPacket();
      for (const message of contents) {
        try {
          handleMessage(message, from);
        } catch (error) {
          messenger.drop(error);
        }
      }
    },
    async stream(message, stream) {
      pool.noticePause();
      if (message.kind === "pushPull") return answerPushPull(message.state);
      if (message.kind !== "ping" && message.kind !== "user")
        throw malformed(`unexpected ${message.kind} over TCP`);
      if (!pool.announced) return undefined;
      if (message.kind === "user") {
        const { payload } = message;
        return isLifelineMessage(payload)
          ? pool.lifelines?.handle(payload, stream)
          : void serf.handle(payload);
      }
      return isForUs(message.body.Node) ? messages.encode("ack", { SeqNo: message.body.SeqNo }) : undefined;
    },
  };
}
