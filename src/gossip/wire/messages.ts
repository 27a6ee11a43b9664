/** memberlist's messages. Bodies keep Go's field names, which are the keys on the wire. */
import { bool, bytes, type Read, struct, text, u16, u32, u8 } from "../../codec/msgpack-reader.js";
import { encode } from "../../codec/msgpack.js";
import { deflate, inflate, type Steps } from "./lzw.js";
import { decodeCapped, malformed, type MessageOf, MessageSet, repeated, withType } from "./message-set.js";

/** Type bytes that wrap or introduce something other than one msgpack value. */
export const PUSH_PULL = 6;
export const COMPOUND = 7;
export const USER = 8;
export const COMPRESSED = 9;
export const ENCRYPTED = 10;
export const CHECKSUMMED = 12;

const source = { SourceAddr: bytes, SourcePort: u16, SourceNode: text };
const accusation = repeated(struct({ Incarnation: u32, Node: text, From: text }));
export const nodeFields = { Addr: bytes, Port: u16, Meta: bytes, Incarnation: u32, Vsn: bytes };

const definitions = {
  ping: { type: 0, body: struct({ SeqNo: u32, Node: text, ...source }) },
  indirectPing: {
    type: 1,
    body: struct({ SeqNo: u32, Target: bytes, Port: u16, Node: text, Nack: bool, ...source }),
  },
  ack: { type: 2, body: struct({ SeqNo: u32, Payload: bytes }) },
  suspect: { type: 3, body: accusation },
  alive: { type: 4, body: repeated(struct({ Node: text, ...nodeFields })) },
  dead: { type: 5, body: accusation },
  nack: { type: 11, body: struct({ SeqNo: u32 }) },
  error: { type: 13, body: struct({ Error: text }) },
};

export const messages = new MessageSet(definitions);
export type Body<Kind extends keyof typeof definitions> = Read<(typeof definitions)[Kind]["body"]>;
/** A `user` message carries one of Serf's. */
export type Message = MessageOf<typeof definitions> | { kind: "user"; payload: Buffer };

/** A Serf message as it travels in a datagram. */
export function userMessage(payload: Buffer): Buffer {
  return withType(USER, payload);
}

/** LZW gains little on less. */
export const COMPRESS_ABOVE_BYTES = 512;

const compressed = struct({ Algo: u8, Buf: bytes });

export function* compress(message: Buffer): Steps {
  return withType(COMPRESSED, encode({ Algo: 0, Buf: yield* deflate(message) }));
}

export function decompress(message: Buffer, maxBytes: number): Steps {
  const { Algo, Buf } = decodeCapped(compressed, message, 1).value;
  if (Algo !== 0) throw malformed(`unknown compression algorithm ${Algo}`);
  return inflate(Buf, maxBytes);
}
