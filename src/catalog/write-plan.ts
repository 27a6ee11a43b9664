import type { Uint64 } from "../rpc/types.js";
import { type Change, NODE_ITEM } from "./backlog.js";
import type { LocalCheck, LocalService, LocalState } from "./local-state.js";
import type { Tokens } from "../acl/tokens.js";

/** Consul's own limit on a transaction over HTTP, which keeps one Raft entry small. */
const MAX_BATCH_OPS = 64;

/** Operations that stand or fall together, and the changes that they carry. */
export interface Write {
  token: string;
  ops: object[];
  changes: Change[];
}

/**
 * Turns changes into writes. The node and its checks come first, and a service goes with its checks,
 * so that nothing is ever listed without a check that would fail it.
 */
export function planWrites(local: LocalState, tokens: Tokens, due: Change[], nodeIndex: Uint64): Write[] {
  const tokenOf = ({ definition, source }: LocalService | LocalCheck): string =>
    tokens.forRegistration(definition.token, source);
  const checkOp = (check: LocalCheck): object => ({ Check: { Verb: "set", Check: check.entry } });
  const nodeWrites: Write[] = [];
  const serviceWrites: Write[] = [];

  for (const change of due) {
    if (change.kind === NODE_ITEM.kind) {
      // The index guards against undoing what the leader wrote since we read.
      const op = { Node: { Verb: "cas", Node: { ...local.node, ModifyIndex: nodeIndex } } };
      nodeWrites.push({ token: tokens.forAgent(), ops: [op], changes: [change] });
    } else if (change.kind === "service") {
      const service = local.services.get(change.id)!;
      const token = tokenOf(service);
      const checks = local.checksOf(change.id);
      // One with another token stays due, so that a refusal of that token shows now and not at its first result.
      const carried = checks.filter((check) => tokenOf(check) === token);
      serviceWrites.push({
        token,
        ops: [
          { Service: { Verb: "set", Node: local.node.Node, Service: service.entry } },
          ...checks.map(checkOp),
        ],
        changes: [
          change,
          ...carried.flatMap(({ entry }) => local.backlog.get({ kind: "check", id: entry.CheckID }) ?? []),
        ],
      });
    } else {
      const check = local.checks.get(change.id)!;
      const writes = check.entry.ServiceID === "" ? nodeWrites : serviceWrites;
      writes.push({ token: tokenOf(check), ops: [checkOp(check)], changes: [change] });
    }
  }
  return [...nodeWrites, ...serviceWrites];
}

/** Groups writes that share a token into transactions, each of which costs the servers one Raft entry. */
export function batchWrites(writes: Write[]): Write[][] {
  const batches: Write[][] = [];
  const filling = new Map<string, { writes: Write[]; ops: number }>();
  for (const write of writes) {
    let batch = filling.get(write.token);
    if (!batch || batch.ops + write.ops.length >= MAX_BATCH_OPS) {
      batch = { writes: [], ops: 0 };
      filling.set(write.token, batch);
      batches.push(batch.writes);
    }
    batch.writes.push(write);
    batch.ops += write.ops.length;
  }
  return batches;
}
