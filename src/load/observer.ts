import type { Agent } from "../agent/agent.js";
import type { QueryMeta } from "../rpc/types.js";
import type { WatchState } from "../discovery/watches.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { messageOf } from "../runtime/errors.js";
import type { TrackedNode, Ledger } from "./ledger.js";
import type { Names } from "./plan.js";

/** A member that is back this soon after failing was most likely never down. */
const FLAP_MS = 30_000;
const CALL_OPTIONS = { timeoutMs: 10_000 };

/** A watch's listener that passes on each state that is current, and logs each failure. */
export function whenCurrent<Reply extends QueryMeta>(
  { log }: Context,
  onReply: (reply: Reply, changes: WatchState["changes"]) => void,
): (state: WatchState<Reply>) => void {
  let hasMissedSome = true;
  return ({ reply, changes, error, staleSince }) => {
    const isCurrent = reply && staleSince === undefined;
    if (isCurrent) onReply(reply, hasMissedSome ? undefined : changes);
    else if (error && error.code !== "CLOSED") log.warn({ reason: error.message }, "a watch failed");
    hasMissedSome = !isCurrent;
  };
}

/** One more agent, first in and last out, through which the run sees the catalog and the rest of the pool. */
export class Observer {
  /** Failures of members that are not ours. */
  otherFailures = 0;
  /** The first of those members to fail and come straight back. */
  flapped: string | undefined;
  leaderChanges = 0;
  readonly #ledger: Ledger;
  readonly #names: Names;
  readonly #following = new Map<TrackedNode, Cancel>();
  readonly #failedAt = new Map<string, number>();
  #leader = "";
  #auditing: Promise<string[] | undefined> | undefined;

  constructor(
    readonly agent: Agent,
    ledger: Ledger,
    names: Names,
  ) {
    this.#ledger = ledger;
    this.#names = names;
    agent.membership.memberEvents.on(({ type, member: { name } }) => {
      if (name.startsWith(`${names.run}-`)) return;
      const now = agent.context.clock.now();
      const failedAt = this.#failedAt.get(name);
      this.#failedAt.delete(name);
      if (type === "failed") {
        this.otherFailures++;
        this.#failedAt.set(name, now);
      } else if (failedAt !== undefined && now - failedAt < FLAP_MS) {
        if (type === "join") this.flapped ??= name;
        // It left cleanly: its dead message merely reached us before its leave intent.
        else if (type === "leave") this.otherFailures--;
      }
    });
  }

  /** One small watch for each node, so that the cost of seeing a change does not grow with their number. */
  follow(tracked: TrackedNode, onChange: () => void): void {
    const query = { method: "Health.NodeChecks" as const, args: { Node: tracked.name } };
    const stop = this.agent.watches.watch(
      query,
      whenCurrent(this.agent.context, ({ HealthChecks }) => {
        this.#ledger.sawNode(tracked, HealthChecks ?? []);
        onChange();
      }),
    );
    this.#following.set(tracked, stop);
  }

  /** Asked and not heard by gossip, in which an election from before the run may still be going round. */
  async checkLeader(): Promise<void> {
    const leader = await this.agent.servers
      .call("Status.Leader", {}, { retry: false })
      .catch(() => undefined);
    if (leader === undefined) return;
    if (this.#leader && leader !== this.#leader) this.leaderChanges++;
    this.#leader = leader;
  }

  forgetGone(): void {
    for (const [tracked, stop] of this.#following) {
      if (tracked.phase !== "gone") continue;
      stop();
      this.#following.delete(tracked);
    }
  }

  /** Looks for nodes that are back in the catalog after leaving. Gives all of ours that are listed, if it can tell. */
  audit(): Promise<string[] | undefined> {
    this.#auditing ??= this.#audit().finally(() => {
      this.#auditing = undefined;
    });
    return this.#auditing;
  }

  /** Has the pool list a node that is dead as left, so that the leader drops it. */
  forceOut(name: string): void {
    const { membership } = this.agent;
    const isListed = membership.state.phase === "member" && membership.member(name);
    if (isListed && isListed.status !== "left") membership.forceLeave(name);
  }

  /** The same for every node of a generator, but for this observer. */
  forceOutAll(generator: string): void {
    const { membership, identity } = this.agent;
    for (const { name } of membership.members()) {
      if (name.startsWith(`${generator}-`) && name !== identity.node) this.forceOut(name);
    }
  }

  /** Whether the pool lists any of a generator's nodes as something other than left. */
  hasMembersOf(generator: string): boolean {
    return this.agent.membership
      .members()
      .some(({ name, status }) => name.startsWith(`${generator}-`) && status !== "left");
  }

  /** For when a generator's nodes are all gone. Gives the names that are still listed after that, if it can tell. */
  async removeGhosts(generator = this.#names.generator): Promise<string[] | undefined> {
    const { servers, tokens, context } = this.agent;
    await this.#auditing;
    const list = (): Promise<string[] | undefined> =>
      generator === this.#names.generator ? this.audit() : this.listed(generator);
    const ghosts = await list();
    if (!ghosts?.length) return ghosts;
    this.forceOutAll(generator);
    const remove = (Node: string): Promise<unknown> =>
      servers
        .call("Catalog.Deregister", { Node, Token: tokens.forAgent() }, CALL_OPTIONS)
        .catch((error: unknown) => context.log.warn({ reason: messageOf(error) }, "cannot remove a ghost"));
    await Promise.all(ghosts.map(remove));
    return list();
  }

  /** A generator's nodes in the catalog, but for this observer. Undefined if no server will say. */
  async listed(generator: string): Promise<string[] | undefined> {
    const { servers, identity, context } = this.agent;
    try {
      const args = { Filter: `Node matches "^${generator}-"` };
      const { Nodes } = await servers.call("Catalog.ListNodes", args, CALL_OPTIONS);
      // Filtered here too: a server that ignored the filter must not get real nodes removed.
      const names = (Nodes ?? []).map(({ Node }) => Node);
      return names.filter((name) => name.startsWith(`${generator}-`) && name !== identity.node);
    } catch (error) {
      context.log.warn({ reason: messageOf(error) }, "cannot list the catalog's nodes");
      return undefined;
    }
  }

  async #audit(): Promise<string[] | undefined> {
    const noteGhostsIn = this.#ledger.beginAudit();
    const ours = await this.listed(this.#names.generator);
    if (ours) noteGhostsIn(ours);
    return ours;
  }
}
