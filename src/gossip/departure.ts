import type { Clock } from "../runtime/clock.js";
import { TsagentError } from "../runtime/errors.js";
import { settlesWithin, sleep } from "../runtime/wait.js";
import type { Messenger } from "./messenger.js";
import type { Pinger } from "./swim/pinger.js";
import { messages, userMessage } from "./wire/messages.js";
import { type GossipNode, nodeToWire } from "./wire/node.js";
import { encodeUserStream, type NodeRecord } from "./wire/stream.js";

export interface Departure {
  /** Who is going, at which incarnation. */
  record: NodeRecord;
  /** Serf's leave intent for it. */
  intent: Buffer;
  recipients: readonly GossipNode[];
  /**
   * It may be listed as dead, at a lower incarnation. memberlist's `deadNode` ignores a leave by the dead, so an
   * alive message goes just ahead of it. `getNextMessage` keeps those two in order.
   */
  revive?: boolean;
}

/** memberlist's `getNextMessage` takes the newest message first, so two that must keep their order are this far apart. */
export const ORDERING_GAP_MS = 20;
const ACK_WAIT_MS = 100;
const UDP_TRIES = 3;
const TCP_WAIT_MS = 300;
/** Once one peer has a message, the others get only this much longer: some may be dead, and gossip will do the rest. */
const STRAGGLER_WAIT_MS = 150;

/**
 * Tells each recipient directly, and does not rely on our own gossip rounds or queues. The intent goes
 * first, because a death that overtakes it shows as a failure. Resolves with whether anyone heard.
 */
export async function announceDeparture(
  clock: Clock,
  { messenger, pinger }: { messenger: Messenger; pinger: Pinger },
  { record, intent, recipients, revive }: Departure,
): Promise<boolean> {
  const { name } = record.node;
  const about = { Node: name, Incarnation: record.incarnation };
  const death = [messages.encode("dead", { ...about, From: name })];
  const records: NodeRecord[] = [{ ...record, state: "left" }];
  if (revive) {
    death.unshift(messages.encode("alive", { ...about, ...nodeToWire(record.node) }));
    records.unshift({ ...record, state: "alive" });
  }

  const overUdp = async (peer: GossipNode, ...parts: Buffer[]): Promise<void> => {
    for (let tries = 0; tries < UDP_TRIES; tries++) {
      if ((await pinger.ping(peer, ACK_WAIT_MS, ...parts)) === "acked") return;
    }
    throw new TsagentError("TIMEOUT", "no ack");
  };
  const deliveredToAny = async (deliveries: Promise<unknown>[]): Promise<boolean> => {
    const heard = await Promise.any(deliveries).then(
      () => true,
      () => false,
    );
    if (heard) await settlesWithin(clock, STRAGGLER_WAIT_MS, Promise.allSettled(deliveries));
    return heard;
  };

  // TCP first: memberlist hangs up only once it has applied the message, while an ack shows only that it is queued.
  const intents = recipients.map((peer) =>
    messenger.request(peer, encodeUserStream(intent), TCP_WAIT_MS).catch(async () => {
      await overUdp(peer, userMessage(intent));
      await sleep(clock, ORDERING_GAP_MS);
    }),
  );
  // The dead message waits for all these, or gossip could carry it to a peer that still lacks the intent.
  await deliveredToAny(intents);

  const deaths = recipients.map(async (peer, at) => {
    await intents[at]!.catch((error: unknown) => {
      // The intent may have arrived even though no answer did.
      messenger.send(peer, ...death);
      throw error;
    });
    const left = { join: false, records };
    await overUdp(peer, ...death).catch(() => messenger.pushPull(peer, left, { timeoutMs: TCP_WAIT_MS }));
  });
  return deliveredToAny(deaths);
}
