import type { Clock } from "../runtime/clock.js";
import { hasCode } from "../runtime/errors.js";
import { settlesWithin, sleep } from "../runtime/wait.js";
import type { Link } from "./link.js";
import type { Pinger } from "./swim/pinger.js";
import { messages, userMessage } from "./wire/messages.js";
import type { GossipNode } from "./wire/node.js";
import { encodeUserStream, type NodeRecord } from "./wire/stream.js";

export interface Departure {
  /** Who is going, at which incarnation. */
  record: NodeRecord;
  /** Serf's leave intent for it. */
  intent: Buffer;
  audience: readonly GossipNode[];
}

/** Go works through queued packets newest first, and a death that overtakes its intent shows as a failure. */
export const ORDERING_GAP_MS = 20;
const ACK_WAIT_MS = 100;
const UDP_TRIES = 3;
const TCP_WAIT_MS = 300;
/** Once one peer has it, gossip will do the rest, so the silent ones get only this much longer. */
const STRAGGLER_WAIT_MS = 250;

/**
 * Tells each of the audience directly, intent first and death second, and does not rely on our own gossip
 * rounds or queues. Resolves with whether anyone heard, within about 1.2 s.
 */
export async function announceDeparture(
  { clock, link, pinger }: { clock: Clock; link: Link; pinger: Pinger },
  { record, intent, audience }: Departure,
): Promise<boolean> {
  const { name } = record.node;
  const death = messages.encode("dead", { Node: name, From: name, Incarnation: record.incarnation });

  const overUdp = async (peer: GossipNode, message: Buffer): Promise<boolean> => {
    for (let tries = 0; tries < UDP_TRIES; tries++) {
      if ((await pinger.ping(peer, ACK_WAIT_MS, message)) === "acked") return true;
    }
    return false;
  };
  const tell = async (peer: GossipNode): Promise<void> => {
    if (await overUdp(peer, userMessage(intent))) {
      await sleep(clock, ORDERING_GAP_MS);
      if (await overUdp(peer, death)) return;
    } else {
      // The intent may have arrived even though no ack did.
      link.send(peer, death);
      await link.request(peer, encodeUserStream(intent), TCP_WAIT_MS).catch((error: unknown) => {
        // A slow peer has the intent by now, and will read the death after it.
        if (!hasCode(error, "TIMEOUT")) throw error;
      });
    }
    await link.pushPull(peer, { join: false, records: [{ ...record, state: "left" }] }, TCP_WAIT_MS);
  };

  const tellings = audience.map(tell);
  try {
    await Promise.any(tellings);
  } catch {
    return false;
  }
  await settlesWithin(clock, STRAGGLER_WAIT_MS, Promise.allSettled(tellings));
  return true;
}
