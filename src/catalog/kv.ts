import type { Caller } from "../rpc/caller.js";
import type { ArgsOf } from "../rpc/methods.js";
import { TsagentError } from "../runtime/errors.js";

/** Consul enforces this in its HTTP API only. Over RPC the servers would store more, at Raft's expense. */
export const MAX_KV_VALUE_BYTES = 512 * 1024;

export type KvWrite = ArgsOf<"KVS.Apply">;

const UNCONDITIONAL = ["set", "delete", "delete-tree"];

/** Whether the write took effect. */
export async function writeKv(
  caller: Caller,
  write: KvWrite,
  { signal, maxValueBytes = MAX_KV_VALUE_BYTES }: { signal?: AbortSignal; maxValueBytes?: number } = {},
): Promise<boolean> {
  const { Key, Value } = write.DirEnt;
  if (Key === "" && write.Op !== "delete-tree")
    throw new TsagentError("INVALID_ARGUMENT", "Missing key name");
  if (Value && Value.length > maxValueBytes) {
    throw new TsagentError("LIMIT_EXCEEDED", `Value exceeds ${maxValueBytes} byte limit`);
  }
  const applied = await caller.call("KVS.Apply", write, { signal });
  // The servers answer false to these when they succeed.
  return applied || UNCONDITIONAL.includes(write.Op);
}
