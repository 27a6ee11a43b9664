import type { Agent } from "../agent/agent.js";
import type { QueryMeta } from "../rpc/types.js";
import type { WatchState } from "../discovery/watches.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { messageOf } from "../runtime/errors.js";
import type { TrackedNode, Ledger } from "./ledger.js";

/** A member that is back this soon after failing was most likely never down. */
const FLAP_MS = 30_000;
const CALL_OPTIONS = { timeoutMs: 10_000 };

/** A watch's listener that passes on each fresh answer, and logs each failure. */
export function onFreshReply<Reply extends QueryMeta>(
  { log }: Context,
  onReply: (reply: Reply) => void,
): (state: WatchState<Reply>) => void {
  return ({ reply, error, staleSince }) => {
    if (reply && staleSince === undefined) onReply(reply);
    else if (error && error.code !== "CLOSED") log.warn({ reason: error.message }, "a watch failed");
  };
}

/** One more agent, first in and last out, through which the run sees the catalog and the rest of the pool. */
export class Observer {
  /** Failures of members that are not ours. */
  otherFailures = 0;
  /** The first of those members to fail and come straight back. */
  flapped: string | undefined;
  readonly #ledger: Ledger;
  readonly #runName: string;
  readonly #following = new Map<TrackedNode, Cancel>();
  readonly #failedAt = new Map<string, number>();
  #auditing: Promise<string[] | undefined> | undefined;

  constructor(
    readonly agent: Agent,
    ledger: Ledger,
    runName: string,
  ) {
    this.#ledger = ledger;
    this.#runName = runName;
    agent.membership.memberEvents.on(({ type, member: { name } }) => {
      if (name.startsWith(runName)) return;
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
      onFreshReply(this.agent.context, ({ HealthChecks }) => {
        this.#ledger.sawNode(tracked, HealthChecks ?? []);
        onChange();
      }),
    );
    this.#following.set(tracked, stop);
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

  /** For when every node has left. Gives the names that are still listed after that, if it can tell. */
  async removeGhosts(): Promise<string[] | undefined> {
    const { servers, tokens, context } = this.agent;
    await this.#auditing;
    const ghosts = await this.audit();
    if (!ghosts?.length) return ghosts;
    const remove = (Node: string): Promise<unknown> =>
      servers
        .call("Catalog.Deregister", { Node, Token: tokens.forAgent() }, CALL_OPTIONS)
        .catch((error: unknown) => context.log.warn({ reason: messageOf(error) }, "cannot remove a ghost"));
    await Promise.all(ghosts.map(remove));
    return this.audit();
  }

  async #audit(): Promise<string[] | undefined> {
    const { servers, identity, context } = this.agent;
    const noteGhostsIn = this.#ledger.beginAudit();
    try {
      const args = { Filter: `Node matches "^${this.#runName}-"` };
      const { Nodes } = await servers.call("Catalog.ListNodes", args, CALL_OPTIONS);
      // Filtered here too: a server that ignored the filter must not get real nodes removed.
      const names = (Nodes ?? []).map(({ Node }) => Node);
      const ours = names.filter((name) => name.startsWith(`${this.#runName}-`) && name !== identity.node);
      noteGhostsIn(ours);
      return ours;
    } catch (error) {
      context.log.warn({ reason: messageOf(error) }, "cannot list the catalog's nodes");
      return undefined;
    }
  }
}
