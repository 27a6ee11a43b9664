/**
 * Our own messages, which only members with the lifeline tag are sent. They travel over TCP as memberlist's user
 * messages, with type bytes far above Serf's, so a Go member that got one by mistake would log it and hang up.
 */
import { type Read, struct, text, u16, u32 } from "../../codec/msgpack-reader.js";
import { MessageSet } from "./message-set.js";
import { encodeUserStream } from "./stream.js";

const definitions = {
  /** From `Node`, on the lifeline itself. `Port` is the one that the connection has at that end. */
  hold: { type: 0xc0, body: struct({ Node: text, Holder: text, Token: u32, Port: u16 }) },
  /** From `Holder`, to the gossip port of `Node`: did you send that? */
  challenge: { type: 0xc1, body: struct({ Node: text, Holder: text, Token: u32, Nonce: u32 }) },
  confirm: { type: 0xc2, body: struct({ Nonce: u32 }) },
};

type Kind = keyof typeof definitions;
export type LifelineBody<K extends Kind> = Read<(typeof definitions)[K]["body"]>;
export const lifelineMessages = new MessageSet(definitions);

export function isLifelineMessage(payload: Buffer): boolean {
  return Object.values(definitions).some(({ type }) => type === payload[0]);
}

export function encodeLifelineStream<K extends Kind>(kind: K, body: LifelineBody<K>): Buffer {
  return encodeUserStream(lifelineMessages.encode(kind, body));
}
