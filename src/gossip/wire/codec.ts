import { encode } from "../../codec/msgpack.js";
import { decodeCapped } from "./message-set.js";
import { NODE_STATES, nodeFromWire, nodeToWire, tagsOf } from "./node.js";
import type { NodeRecord } from "./stream.js";

/** The conversions that every member repeats for every other. The load generator passes in one that caches them. */
export type Codec = typeof PLAIN_CODEC;

export const PLAIN_CODEC = { decode: decodeCapped, nodeFromWire, tagsOf, encodeRecord };

/** One member's entry in a push/pull. */
function encodeRecord({ node, incarnation, state }: NodeRecord): Buffer {
  const State = NODE_STATES.indexOf(state);
  return encode({ Name: node.name, Incarnation: incarnation, State, ...nodeToWire(node) });
}
