import type { Caller } from "../rpc/caller.js";
import type { TxnReply, Uint64 } from "../rpc/types.js";
import type { Context } from "../runtime/context.js";
import { hasCode, TsagentError } from "../runtime/errors.js";
import { backoffMs } from "../runtime/random.js";
import type { Change } from "./backlog.js";
import { SERF_HEALTH } from "./entries.js";
import type { LocalState } from "./local-state.js";
import type { Tokens } from "../acl/tokens.js";
import { batchWrites, planWrites, type Write } from "./write-plan.js";

/** Longer than the 7 s for which a server holds a call while it has no leader. */
const WRITE_TIMEOUT_MS = 15_000;
const FIRST_REFUSAL_BACKOFF_MS = 2_000;
const MAX_REFUSAL_BACKOFF_MS = 60_000;
/** The servers remove one item a call. Calls in flight together share a Raft append. */
const PARALLEL_REMOVALS = 32;

/** The catalog is not as we last read it: our node, its serfHealth or a check's service has gone or changed. */
export class CatalogMoved extends TsagentError {
  constructor(readonly nodeMissing: boolean) {
    super(
      "NOT_FOUND",
      nodeMissing ? "waiting for the leader to list this node" : "the catalog changed while we wrote to it",
    );
  }
}

/** Sends the backlog to the servers. A refusal is noted on its change; a failure that affects them all is thrown. */
export class CatalogWriter {
  /** The `ModifyIndex` of our node's entry. 1 matches no entry, where 0 would create one. */
  nodeIndex: Uint64 = 1;

  constructor(
    private readonly context: Context,
    private readonly caller: Caller,
    private readonly local: LocalState,
    private readonly tokens: Tokens,
  ) {}

  /** The changes that wait for nothing but their `retryAt`. A check waits for its service. */
  candidates(): Change[] {
    return this.local.backlog.changes().filter((change) => !this.local.blockerOf(change));
  }

  /** Asks `mayWrite` before each call. */
  async write(due: Change[], mayWrite: () => boolean): Promise<void> {
    const updates = due.filter((change) => !change.removal);
    for (let batch of batchWrites(planWrites(this.local, this.tokens, updates, this.nodeIndex))) {
      while (batch.length > 0 && mayWrite()) batch = await this.#apply(batch);
    }
    // Last, so that a check is removed only after the one that replaces it is there.
    const { backlog } = this.local;
    const removals = due.filter((change) => change.removal && backlog.get(change) === change);
    const real: Change[] = [];
    for (const change of removals) {
      // Removing an old "Web" would remove our "web".
      if (this.local.spellingOf(change) === undefined) real.push(change);
      else this.#accept(change);
    }
    await this.remove(real, mayWrite);
  }

  async remove(removals: Change[], mayWrite: () => boolean): Promise<void> {
    for (let at = 0; at < removals.length && mayWrite(); at += PARALLEL_REMOVALS) {
      const calls = removals.slice(at, at + PARALLEL_REMOVALS).map((change) => this.#removeOne(change));
      // Every call ends before a failure is passed on, so that leaving can wait for all of them.
      await Promise.allSettled(calls);
      await Promise.all(calls);
    }
  }

  /** Resolves to the writes that failed only through the fault of others in the batch. */
  async #apply(batch: Write[]): Promise<Write[]> {
    // Reading serfHealth first makes the transaction fail unless the leader lists us as a member. So no write,
    // however late it arrives, can leave a service passing on a node that gossip no longer watches.
    const fence = { Check: { Verb: "get", Check: { Node: this.local.node.Node, CheckID: SERF_HEALTH } } };
    const args = { Token: batch[0]!.token, Ops: [fence, ...batch.flatMap((write) => write.ops)] };
    let reply: TxnReply;
    try {
      reply = await this.#call<TxnReply>("Txn.Apply", args);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      for (const write of batch) this.#refuse(write.changes, error);
      return [];
    }

    if (reply.Errors?.length) return this.#blame(batch, reply.Errors);
    this.nodeIndex = reply.Results?.find((result) => result.Node)?.Node?.ModifyIndex ?? this.nodeIndex;
    for (const write of batch) for (const change of write.changes) this.#accept(change);
    return [];
  }

  /** Nothing in the batch was applied. Refuses the writes that are at fault, and returns the rest. */
  #blame(batch: Write[], errors: NonNullable<TxnReply["Errors"]>): Write[] {
    if (errors.some(({ OpIndex }) => OpIndex === 0)) throw new CatalogMoved(true);
    const owners = batch.flatMap((write) => write.ops.map(() => write));
    const blamed = new Map<Write, string>();
    for (const { OpIndex, What } of errors) {
      const write = owners[OpIndex - 1];
      if (!write) throw new TsagentError("SERVER_ERROR", What);
      if (!blamed.has(write)) blamed.set(write, What);
    }
    let moved = false;
    for (const [write, what] of blamed) {
      const code = what.includes("Permission denied") ? "PERMISSION_DENIED" : "SERVER_ERROR";
      if (/index is stale|Missing (service|node) registration/.test(what)) moved = true;
      else this.#refuse(write.changes, new TsagentError(code, what));
    }
    if (moved) throw new CatalogMoved(false);
    return batch.filter((write) => !blamed.has(write));
  }

  async #removeOne(change: Change): Promise<void> {
    const target = {
      Node: this.local.node.Node,
      [change.kind === "service" ? "ServiceID" : "CheckID"]: change.id,
    };
    // Without an ID the servers would remove the whole node.
    if (change.id === "") return this.#accept(change);
    let refusal: TsagentError | undefined;
    // The agent's token first, because a service's own is often revoked when the service ends.
    for (const Token of new Set([
      this.tokens.forAgent(),
      this.tokens.forRegistration(change.removal?.token, "config"),
    ])) {
      try {
        await this.#call("Catalog.Deregister", { ...target, Token });
        return this.#acceptRemoval(change);
      } catch (error) {
        if (hasCode(error, "SERVER_ERROR") && /Unknown (service|check)/.test(error.message))
          return this.#acceptRemoval(change);
        if (!isRefusal(error)) throw error;
        refusal = error;
      }
    }
    this.#refuse([change], refusal!);
  }

  #call<Reply>(method: string, args: object): Promise<Reply> {
    this.context.counters.add("catalog_writes");
    // Never replayed: a retry is planned afresh from the state of that moment.
    return this.caller.call<Reply>(method, args, { retry: false, timeoutMs: WRITE_TIMEOUT_MS });
  }

  #accept(change: Change): void {
    const level = change.refusals > 0 ? "info" : "debug";
    this.context.log[level](
      { [change.kind]: change.id },
      change.removal ? "removed from the catalog" : "synced",
    );
    this.local.backlog.accept(change);
  }

  /** The servers remove a service's checks with it. */
  #acceptRemoval(change: Change): void {
    this.#accept(change);
    if (change.kind !== "service") return;
    for (const check of this.local.backlog.removedChecksOf(change.id)) this.#accept(check);
  }

  #refuse(changes: Change[], cause: TsagentError): void {
    const { clock, random, log, counters } = this.context;
    const { kind, id, refusals, refusal: previous } = changes[0]!;
    const refusal = new TsagentError(cause.code, `the servers refused ${this.#describe(changes[0]!, cause)}`);
    const delayMs = backoffMs(random, refusals + 1, FIRST_REFUSAL_BACKOFF_MS, MAX_REFUSAL_BACKOFF_MS);
    counters.add("catalog_refusals");
    if (previous?.message !== refusal.message) {
      log.warn({ [kind]: id || this.local.node.Node, reason: refusal.message }, "not synced");
    }
    for (const change of changes) this.local.backlog.refuse(change, refusal, clock.now() + delayMs);
  }

  /** Old servers say no more than "Permission denied", so name the rule. */
  #describe({ kind, id }: Change, cause: TsagentError): string {
    const { node, services, checks } = this.local;
    const what = `${kind} ${JSON.stringify(id || node.Node)}: ${cause.message}`;
    if (cause.code !== "PERMISSION_DENIED") return what;
    const name = kind === "service" ? services.get(id)?.entry.Service : checks.get(id)?.entry.ServiceName;
    const resource = name ? `service ${JSON.stringify(name)}` : `node ${JSON.stringify(node.Node)}`;
    return `${what} (its token needs ${resource} { policy = "write" })`;
  }
}

/** The servers' verdict on the request itself, as opposed to trouble in reaching a leader. */
export function isRefusal(error: unknown): error is TsagentError {
  return hasCode(error, "PERMISSION_DENIED", "TOKEN_NOT_FOUND");
}
