// Consul judges the merged config, so a later source can undo an earlier one's `server = true`, or its placeholder
// for a gossip key. Only a value of the wrong type is refused as soon as it is read.
import { isWrongType, type Reader } from "../input/shape.js";

/** Each is a function that throws, because merging replaces a function whole and would look into an error. */
const faults = new WeakSet<object>();

/** Gives, in place of a bad string, number or boolean, a fault for `throwIfFault`. */
export function overridable(read: Reader<unknown>): Reader<unknown> {
  return (value, at) => {
    try {
      return read(value, at);
    } catch (error) {
      if (typeof value === "object" || isWrongType(error)) throw error;
      const fault = (): never => {
        throw error;
      };
      faults.add(fault);
      return fault;
    }
  };
}

export function throwIfFault(merged: unknown): void {
  if (typeof merged === "function" && faults.has(merged)) merged();
}
