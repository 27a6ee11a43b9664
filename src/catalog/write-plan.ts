import type { Tokens } from "../acl/tokens.js";
import type { Uint64 } from "../rpc/types.js";
import type { Change } from "./backlog.js";
import type { CheckEntry, ServiceEntry } from "./entries.js";
import type { LocalCheck, LocalService, LocalState } from "./local-state.js";

/** Consul's own limits on a transaction over HTTP, which keep one Raft entry small. */
const MAX_BATCH_OPS = 64;
const MAX_BATCH_BYTES = 512 * 1024;
/** The characters of output in one write, shared among its checks, so that no output makes it too large to send. */
const MAX_WRITE_OUTPUT = 2 * 1024 * 1024;

/** Operations that stand or fall together. */
export interface Write {
  token: string;
  ops: object[];
  /** An upper bound. */
  bytes: number;
  /** What it carries. The first is its subject: the node, a service or a check. */
  changes: Change[];
  service?: ServiceEntry;
  checks: CheckEntry[];
}

/**
 * Turns changes into writes. The node and its checks come first, and a service goes with its checks, so that
 * nothing is ever listed without a check that would fail it. Among the rest, bad news comes first.
 */
export function planWrites(local: LocalState, tokens: Tokens, due: Change[], nodeIndex: Uint64): Write[] {
  const tokenOf = ({ definition, source }: LocalService | LocalCheck): string =>
    tokens.forRegistration(definition.token, source);

  const nodeWrite = (change: Change): Write => {
    // The index guards against undoing what the leader wrote since we read.
    const op = { Node: { Verb: "cas", Node: { ...local.node, ModifyIndex: nodeIndex } } };
    return { token: tokens.forAgent(), ops: [op], bytes: sizeOf(local.node), changes: [change], checks: [] };
  };

  const checkWrite = (change: Change): Write => {
    const check = local.checks.get(change.id)!;
    const ops = [checkOp(check.entry, MAX_WRITE_OUTPUT)];
    return { token: tokenOf(check), ops, bytes: sizeOf(ops), changes: [change], checks: [check.entry] };
  };

  const serviceWrite = (change: Change): Write => {
    const service = local.services.get(change.id)!;
    const token = tokenOf(service);
    const checks = local.checksOf(change.id);
    const maxOutput = Math.floor(MAX_WRITE_OUTPUT / checks.length);
    const ops = [
      { Service: { Verb: "set", Node: local.node.Node, Service: service.entry } },
      ...checks.map(({ entry }) => checkOp(entry, maxOutput)),
    ];
    // A check with another token is also written alone, so that a refusal of that token shows at once.
    // So is one whose output was cut.
    const carried = checks
      .filter((check) => tokenOf(check) === token && check.entry.Output.length <= maxOutput)
      .flatMap(({ entry }) => local.backlog.get({ kind: "check", id: entry.CheckID }) ?? []);
    return {
      token,
      ops,
      bytes: ops.reduce((sum, op) => sum + sizeOf(op), 0),
      changes: [change, ...carried],
      service: service.entry,
      checks: checks.map(({ entry }) => entry),
    };
  };

  const planners = { node: nodeWrite, service: serviceWrite, check: checkWrite };
  return due.map((change) => planners[change.kind](change)).sort((a, b) => rankOf(a) - rankOf(b));
}

function rankOf({ service, checks, changes }: Write): number {
  if (!service && !checks[0]?.ServiceID) return 0;
  return changes.some(({ isBadNews }) => isBadNews) ? 1 : 2;
}

function checkOp(entry: CheckEntry, maxOutput: number): object {
  const fits = entry.Output.length <= maxOutput;
  return {
    Check: { Verb: "set", Check: fits ? entry : { ...entry, Output: entry.Output.slice(0, maxOutput) } },
  };
}

const sizeOf = (value: object): number => Buffer.byteLength(JSON.stringify(value));

/** Groups writes that share a token into transactions, each of which costs the servers one Raft entry. */
export function batchWrites(writes: Write[]): Write[][] {
  const batches: Write[][] = [];
  const filling = new Map<string, { writes: Write[]; ops: number; bytes: number }>();
  for (const write of writes) {
    let batch = filling.get(write.token);
    if (
      !batch ||
      batch.ops + write.ops.length >= MAX_BATCH_OPS ||
      batch.bytes + write.bytes > MAX_BATCH_BYTES
    ) {
      batch = { writes: [], ops: 0, bytes: 0 };
      filling.set(write.token, batch);
      batches.push(batch.writes);
    }
    batch.writes.push(write);
    batch.ops += write.ops.length;
    batch.bytes += write.bytes;
  }
  return batches;
}
