import type { Tokens } from "../acl/tokens.js";
import type { Caller } from "../rpc/caller.js";
import { MAX_REQUEST_BYTES } from "../rpc/messages.js";
import { isRefusal } from "../rpc/server-errors.js";
import type { TxnReply, Uint64 } from "../rpc/types.js";
import type { Context } from "../runtime/context.js";
import { hasCode, TsagentError } from "../runtime/errors.js";
import { backoffMs } from "../runtime/random.js";
import type { Change } from "./backlog.js";
import type { RemoteState } from "./compare.js";
import { SERF_HEALTH } from "./entries.js";
import type { LocalState } from "./local-state.js";
import { Remover } from "./remover.js";
import { CatalogMoved, operationError } from "./verdicts.js";
import { batchWrites, planWrites, type Write } from "./write-plan.js";

/** Never replayed: a retry is planned afresh. The wait outlasts the 7 s for which a leaderless server holds a call. */
const WRITE_OPTIONS = { retry: false, timeoutMs: 15_000 };
const FIRST_REFUSAL_BACKOFF_MS = 2_000;
const MAX_REFUSAL_BACKOFF_MS = 60_000;
/** The servers remove one item a call. Calls in flight together share a Raft append. */
const PARALLEL_REMOVALS = 32;
/** A `ModifyIndex` that matches no entry, where 0 would create one. */
const NO_INDEX = 1;

/** Asked before each call to the servers. */
type MayWrite = () => boolean;
type Refusals = Map<Write, TsagentError>;

/** Sends the backlog to the servers. A refusal is noted on its change; a failure that affects them all is thrown. */
export class CatalogWriter {
  readonly #context: Context;
  readonly #caller: Caller;
  readonly #local: LocalState;
  readonly #tokens: Tokens;
  readonly #remover: Remover;
  /** The `ModifyIndex` of our node's entry. Undefined while the catalog cannot be read. */
  #nodeIndex: Uint64 | undefined;

  constructor(context: Context, caller: Caller, local: LocalState, tokens: Tokens) {
    this.#context = context;
    this.#caller = caller;
    this.#local = local;
    this.#tokens = tokens;
    this.#remover = new Remover((target) => {
      context.counters.add("catalog_writes");
      return caller.call("Catalog.Deregister", { Node: local.node.Node, ...target }, WRITE_OPTIONS);
    }, tokens);
  }

  /** Takes note of what a comparison read, or that it could not read. */
  noteRead(remote: RemoteState | undefined): void {
    this.#nodeIndex = remote && (remote.node?.ModifyIndex ?? NO_INDEX);
    if (remote) this.#remover.noteRead(remote);
  }

  /** Infinity if nothing waits. */
  firstDueAt(): number {
    return this.#unblocked().reduce((first, { retryAt }) => Math.min(first, retryAt), Infinity);
  }

  /** One round of writes. It ends early when bad news arrives, so that the next round can put that first. */
  async writeDue(mayWrite: MayWrite): Promise<void> {
    const { backlog } = this.#local;
    const { lastBadNews } = backlog;
    const now = this.#context.clock.now();
    const due = this.#unblocked().filter(({ retryAt }) => retryAt <= now);
    const updates = due.filter(({ removal }) => !removal);
    const removalsOf = (kind: string): Change[] =>
      due.filter((change) => change.removal && change.kind === kind);
    const [first = [], ...rest] = batchWrites(
      planWrites(this.#local, this.#tokens, updates, this.#nodeIndex ?? NO_INDEX),
    );

    await this.#sendBatch(first, mayWrite);
    await this.#removeEach(removalsOf("service"), mayWrite);
    for (const batch of rest) {
      await this.#sendBatch(batch, mayWrite);
      if (backlog.lastBadNews !== lastBadNews) return;
    }
    // Last, so that a check is removed only after the one that replaces it is there.
    await this.#removeEach(removalsOf("check"), mayWrite);
  }

  /** For leaving. The services stay in the backlog, so that no wait for their sync ends as if they were listed. */
  async removeAllServices(mayWrite: MayWrite): Promise<void> {
    const { backlog, services } = this.#local;
    const pending = backlog.changes().filter(({ kind, removal }) => kind === "service" && removal);
    const removals = pending.map((change) => () => this.#removeOne(change));
    for (const [id, { definition }] of services) {
      backlog.add({ kind: "service", id });
      removals.push(async () => {
        const refusal = await this.#remover.remove({ kind: "service", id }, definition.token);
        if (refusal) this.#context.log.warn({ service: id, reason: refusal.message }, "not removed");
      });
    }
    await inParallel(removals, (remove) => remove(), mayWrite);
  }

  /** The changes that wait for nothing but their `retryAt`. A check waits for its service. */
  #unblocked(): Change[] {
    return this.#local.backlog.changes().filter((change) => !this.#local.blockerOf(change));
  }

  /** A transaction fails as a whole, so it is sent again without the writes that were at fault. */
  async #sendBatch(batch: Write[], mayWrite: MayWrite): Promise<void> {
    const refused: Refusals = new Map();
    while (batch.length > 0 && mayWrite()) {
      const refusals = await this.#transact(batch);
      if (refusals.size === 0) break;
      for (const [write, cause] of refusals) refused.set(write, cause);
      batch = batch.filter((write) => !refusals.has(write));
    }
    await inParallel([...refused], ([write, cause]) => this.#handleRefusal(write, cause, mayWrite), mayWrite);
  }

  /** Resolves to the writes that were at fault. If there are any, nothing was applied. */
  async #transact(batch: Write[]): Promise<Refusals> {
    // Reading serfHealth first makes the transaction fail unless the leader lists us as a member. So no write,
    // however late it arrives, can leave a service passing on a node that gossip no longer watches.
    const fence = { Check: { Verb: "get", Check: { Node: this.#local.node.Node, CheckID: SERF_HEALTH } } };
    const args = { Token: batch[0]!.token, Ops: [fence, ...batch.flatMap((write) => write.ops)] };
    let reply: TxnReply;
    try {
      this.#context.counters.add("catalog_writes");
      reply = await this.#caller.call("Txn.Apply", args, WRITE_OPTIONS);
    } catch (error) {
      // Registration refuses a service that is too large, but a data directory may still hold one.
      const isTooLarge = hasCode(error, "LIMIT_EXCEEDED") && batch[0]!.bytes > MAX_REQUEST_BYTES / 2;
      if (!isRefusal(error) && !isTooLarge) throw error;
      return new Map(batch.map((write) => [write, error]));
    }
    if (reply.Errors?.length) return this.#blame(batch, reply.Errors);

    for (const write of batch) {
      this.#remover.noteWritten(write);
      if (write.changes[0]!.kind === "node") this.#judgeNodeWrite(write.changes[0]!, reply);
      else for (const change of write.changes) this.#accept(change);
    }
    return new Map();
  }

  #blame(batch: Write[], errors: NonNullable<TxnReply["Errors"]>): Refusals {
    if (errors.some(({ OpIndex }) => OpIndex === 0)) throw new CatalogMoved(true);
    const owners = batch.flatMap((write) => write.ops.map(() => write));
    const refusals: Refusals = new Map();
    for (const { OpIndex, What } of errors) {
      const write = owners[OpIndex - 1];
      if (!write) throw new TsagentError("SERVER_ERROR", What);
      if (refusals.has(write)) continue;
      const cause = operationError(What);
      // CatalogMoved leads to a comparison. That cannot learn the node's index while the catalog is unreadable,
      // so a write of the node then counts as refused.
      const lacksIndex = write.changes[0]!.kind === "node" && this.#nodeIndex === undefined;
      if (cause instanceof CatalogMoved && !lacksIndex) throw cause;
      refusals.set(write, cause);
    }
    return refusals;
  }

  /** Consul's `txnNode` drops the error of a `cas` that clashes with another node. Only the result shows it. */
  #judgeNodeWrite(change: Change, { Results }: TxnReply): void {
    const written = Results?.find((result) => result.Node)?.Node;
    if (written?.Node.toLowerCase() !== this.#local.node.Node.toLowerCase()) {
      const clash = new TsagentError("NAME_CONFLICT", "the catalog has this name under another node ID");
      return this.#refuse([change], clash);
    }
    this.#nodeIndex = written.ModifyIndex;
    this.#accept(change);
  }

  /** A refusal must not leave a service listed as healthy while one of its checks is critical here. */
  async #handleRefusal(write: Write, cause: TsagentError, mayWrite: MayWrite): Promise<void> {
    // Its changes stay due, so the next round tries again.
    if (await this.#remover.removeOutdated(write, cause)) return;
    this.#refuse(write.changes, cause);

    // A check may have failed while its service's write was in flight.
    const checks = write.service
      ? this.#local.checksOf(write.service.ID).map(({ entry }) => entry)
      : write.checks;
    const serviceId = checks.find(({ Status }) => Status === "critical")?.ServiceID;
    if (!serviceId || !mayWrite()) return;
    if (write.service) return void (await this.#remover.takeOut(serviceId, write.token));
    // The service's write carries the check under the service's token. If that is refused too, it is taken out.
    if (write.changes[0]!.refusals === 1) this.#local.rewriteService(serviceId);
  }

  #removeEach(removals: Change[], mayWrite: MayWrite): Promise<void> {
    const local = this.#local;
    const remove = async (change: Change): Promise<void> => {
      if (local.backlog.get(change) !== change || local.blockerOf(change)) return;
      // The catalog ignores case, so removing an old "Web" would remove our "web".
      if (local.isListed(change)) this.#accept(change);
      else await this.#removeOne(change);
    };
    return inParallel(removals, remove, mayWrite);
  }

  async #removeOne(change: Change): Promise<void> {
    const refusal = await this.#remover.remove(change, change.removal?.token);
    if (refusal) return this.#refuse([change], refusal);
    this.#accept(change);
    if (change.kind !== "service") return;
    // The servers remove a service's checks with it.
    for (const check of this.#local.backlog.removedChecksOf(change.id)) {
      if (this.#remover.isListedElsewhere(check.id, change.id)) continue;
      this.#remover.forget(check);
      this.#accept(check);
    }
  }

  #accept(change: Change): void {
    const level = change.refusals > 0 ? "info" : "debug";
    const message = change.removal ? "removed from the catalog" : "synced";
    const { clock, log, counters } = this.#context;
    log[level]({ [change.kind]: change.id }, message);
    counters.observe("sync", clock.now() - change.madeAt);
    this.#local.backlog.accept(change);
    if (change.kind === "check") this.#local.noteCheckVerdict(change.id, { isRefused: false });
  }

  #refuse(changes: Change[], cause: TsagentError): void {
    const { clock, random, log, counters } = this.#context;
    const { kind, id, refusals, refusal: previous } = changes[0]!;
    const refusal = new TsagentError(cause.code, `the servers refused ${this.#describe(changes[0]!, cause)}`);
    const delayMs = backoffMs(random, refusals + 1, FIRST_REFUSAL_BACKOFF_MS, MAX_REFUSAL_BACKOFF_MS);
    counters.add("catalog_refusals");
    if (previous?.message !== refusal.message) {
      log.warn({ [kind]: id || this.#local.node.Node, reason: refusal.message }, "not synced");
    }
    for (const change of changes) this.#local.backlog.refuse(change, refusal, clock.now() + delayMs);
    if (kind === "check") this.#local.noteCheckVerdict(id, { isRefused: true });
  }

  /** Old servers say no more than "Permission denied", so name the rule. */
  #describe({ kind, id }: Change, cause: TsagentError): string {
    const { node, services, checks } = this.#local;
    const what = `${kind} ${JSON.stringify(id || node.Node)}: ${cause.message}`;
    if (cause.code !== "PERMISSION_DENIED") return what;
    const name = kind === "service" ? services.get(id)?.entry.Service : checks.get(id)?.entry.ServiceName;
    const resource = name ? `service ${JSON.stringify(name)}` : `node ${JSON.stringify(node.Node)}`;
    return `${what} (its token needs ${resource} { policy = "write" })`;
  }
}

async function inParallel<T>(items: T[], run: (item: T) => Promise<void>, mayWrite: MayWrite): Promise<void> {
  for (let at = 0; at < items.length && mayWrite(); at += PARALLEL_REMOVALS) {
    const calls = items.slice(at, at + PARALLEL_REMOVALS).map(run);
    // Every call ends before a failure is passed on, so that leaving can wait for all of them.
    await Promise.allSettled(calls);
    await Promise.all(calls);
  }
}
