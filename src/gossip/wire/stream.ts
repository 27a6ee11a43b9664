/** What travels over TCP, inside its envelope. A connection carries one request and at most one reply. */
import { bool, optional, struct, text, u32, u8 } from "../../codec/msgpack-reader.js";
import { encode } from "../../codec/msgpack.js";
import { TsagentError } from "../../runtime/errors.js";
import { MAX_INFLATED_FRAME_BYTES, MAX_MEMBERS, MAX_RECORD_VALUES } from "../limits.js";
import { PLAIN_CODEC } from "./codec.js";
import { withPauses } from "./lzw.js";
import { decodeCapped, malformed, repeated, withType } from "./message-set.js";
import {
  compress,
  COMPRESS_ABOVE_BYTES,
  COMPRESSED,
  decompress,
  type Message,
  messages,
  nodeFields,
  PUSH_PULL,
  USER,
} from "./messages.js";
import { type GossipNode, NODE_STATES } from "./node.js";
import { type SerfBody, serfMessages } from "./serf-messages.js";
import { decodeSerfState } from "./serf-state.js";

export type NodeState = (typeof NODE_STATES)[number];

export interface NodeRecord {
  readonly node: GossipNode;
  readonly incarnation: number;
  readonly state: NodeState;
}

/** One side of a push/pull. */
export interface PoolState {
  readonly join: boolean;
  readonly records: readonly NodeRecord[];
  readonly serf?: SerfBody<"state">;
  /** A field of our own, which Go ignores: a number by which a member knows that it has dialled itself. */
  readonly sender?: number;
}

export type StreamMessage = Message | { kind: "pushPull"; state: PoolState };

/** Lets the event loop turn, so that pings are answered while a large state is worked through. */
export type Pause = () => Promise<void>;
const ITEMS_PER_SLICE = 250;

export async function inSlices(count: number, pause: Pause, step: (index: number) => void): Promise<void> {
  for (let index = 0; index < count; index++) {
    if (index % ITEMS_PER_SLICE === ITEMS_PER_SLICE - 1) await pause();
    step(index);
  }
}

const stateHeader = struct({ Nodes: u32, UserStateLen: u32, Join: bool, Sender: optional(u32) });
const userHeader = struct({ UserMsgLen: u32 });
const wireRecord = repeated(struct({ Name: text, State: u8, ...nodeFields }));

interface Header {
  /** How many msgpack values follow the header, and how many plain bytes follow those. */
  values: number;
  tailBytes: number;
  join: boolean;
  sender?: number;
  end: number;
}

/** The header of the push/pull or user message that `bytes` starts with. */
export function readHeader(bytes: Buffer): Header {
  if (bytes[0] === USER) {
    const { value, end } = decodeCapped(userHeader, bytes, 1);
    return { values: 0, tailBytes: value.UserMsgLen, join: false, end };
  }
  const { value, end } = decodeCapped(stateHeader, bytes, 1);
  if (value.Nodes > MAX_MEMBERS) {
    throw new TsagentError("LIMIT_EXCEEDED", `a peer lists more than ${MAX_MEMBERS} members`);
  }
  return { values: value.Nodes, tailBytes: value.UserStateLen, join: value.Join, sender: value.Sender, end };
}

export function encodeUserStream(payload: Buffer): Buffer {
  return Buffer.concat([withType(USER, encode({ UserMsgLen: payload.length })), payload]);
}

export async function encodePoolState(
  { join, records, serf, sender }: PoolState,
  pause: Pause,
  codec = PLAIN_CODEC,
): Promise<Buffer> {
  const tail = serf ? serfMessages.encode("state", serf) : Buffer.alloc(0);
  const parts = [
    withType(
      PUSH_PULL,
      encode({ Nodes: records.length, UserStateLen: tail.length, Join: join, Sender: sender }),
    ),
  ];
  await inSlices(records.length, pause, (index) => parts.push(codec.encodeRecord(records[index]!)));
  const whole = Buffer.concat([...parts, tail]);

  return whole.length > COMPRESS_ABOVE_BYTES ? withPauses(compress(whole), pause) : whole;
}

/**
 * A record that makes no sense goes to `onBadRecord`, so that one odd member cannot keep us out of a pool. Serf's state
 * is kept for the members that have a record, and for those that the reader `knows`.
 */
export async function decodeStream(
  plain: Buffer,
  pause: Pause,
  onBadRecord: (error: unknown) => void,
  codec = PLAIN_CODEC,
  knows: (name: string) => boolean = () => false,
): Promise<StreamMessage> {
  const bytes =
    plain[0] === COMPRESSED ? await withPauses(decompress(plain, MAX_INFLATED_FRAME_BYTES), pause) : plain;
  if (bytes[0] !== PUSH_PULL && bytes[0] !== USER) return messages.decode(bytes);

  const header = readHeader(bytes);
  const records: NodeRecord[] = [];
  let at = header.end;
  await inSlices(header.values, pause, () => {
    const { value, end } = codec.decode(wireRecord, bytes, at, MAX_RECORD_VALUES);
    at = end;
    try {
      const state = NODE_STATES[value.State];
      if (!state) throw malformed(`unknown member state ${value.State}`);
      records.push({ node: codec.nodeFromWire(value.Name, value), incarnation: value.Incarnation, state });
    } catch (error) {
      onBadRecord(error);
    }
  });

  const tail = bytes.subarray(at, at + header.tailBytes);
  if (tail.length < header.tailBytes) throw malformed("the message is cut short");
  if (bytes[0] === USER) return { kind: "user", payload: tail };
  const listed = new Set(records.map(({ node }) => node.name));
  const wanted = (name: string): boolean => listed.has(name) || knows(name);
  const serf = tail.length > 0 ? await decodeSerfState(tail, wanted, pause) : undefined;
  return { kind: "pushPull", state: { join: header.join, sender: header.sender, records, serf } };
}
