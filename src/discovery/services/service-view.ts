import type { Server } from "../../rpc/caller.js";
import { ReplyTooLarge } from "../../rpc/messages.js";
import type { ReplyOf } from "../../rpc/methods.js";
import type { ServiceHealth, Uint64 } from "../../rpc/types.js";
import { hasCode, TsagentError } from "../../runtime/errors.js";
import { backoffMs } from "../../runtime/random.js";
import { type Change, SortedList } from "../../runtime/sorted-list.js";
import { Topic } from "../../runtime/topic.js";
import { sleep, waitFor } from "../../runtime/wait.js";
import type { Doubt } from "../freshness/freshness.js";
import { ANONYMOUS } from "../freshness/token-audit.js";
import { poll } from "../poll.js";
import { type Query, type QueryParts, SharedQuery } from "../shared-query.js";
import type { Upstream } from "../upstream.js";
import { watchForHiddenInstances } from "./hidden-instances.js";
import { changesTo, nodeKeyOf } from "./instances.js";
import type { StreamOffers } from "./stream-offers.js";
import { NeedsWholeAnswers, streamReader } from "./stream-reader.js";

const MAX_INSTANCES = 100_000;
/** How long the followed server may take to reach the leader's index, before we download the leader's answer. */
const CATCH_UP_MS = 1_000;
const LEADER_TIMEOUT_MS = 2_000;
const FIRST_LEADER_RETRY_MS = 1_000;
const MAX_LEADER_RETRY_MS = 5_000;
/** Makes the servers give a service's index, and none of its instances. */
const INDEX_ONLY = { TagFilter: true, ServiceTags: ["\0"] };

export type ServiceReply = ReplyOf<"Health.ServiceNodes"> & {
  Nodes: ServiceHealth[];
  /** Its instances stay the same objects from one reply to the next, until they change. */
  isShared: true;
  isStreamed: boolean;
};

export type ServiceQuery = Query<"Health.ServiceNodes"> & { readonly args: { ServiceName: string } };

/** A write of ours that the leader has accepted. */
export interface OwnWrite {
  node: string;
  /** Absent if it bears on all of the node's services. */
  serviceId?: string;
  /** The names that those services have now. */
  names: string[];
}

/**
 * Every instance of one service in our datacenter, from a stream or else from blocking queries. Either may begin
 * behind the leader, from a follower or a cached snapshot, so nothing is shown until it has reached the leader's index.
 */
export class ServiceView extends SharedQuery<ServiceReply> {
  declare protected readonly parts: QueryParts<Upstream>;
  declare protected readonly query: ServiceQuery;
  readonly #offers: StreamOffers;
  readonly #advanced = new Topic();
  #instances = new SortedList<ServiceHealth>();
  #unshown: Change<ServiceHealth>[] = [];
  #index: Uint64 = 0;
  /** Whether `#index` is a point from which a stream may resume. */
  #canResume = false;
  /** Undefined if the servers have not said. */
  #wasFiltered: boolean | undefined;
  #isStreamed = false;
  #needsWholeAnswers = false;
  /** Set from a snapshot or a resumed stream, until the attempt ends or another snapshot begins. */
  #following: AbortController | undefined;
  #isShown = false;
  /** Why the leader could not confirm what is shown. */
  #unconfirmed: TsagentError | undefined;
  #isWatchingHidden = false;

  constructor(parts: QueryParts<Upstream>, query: ServiceQuery, offers: StreamOffers) {
    super(parts, query);
    this.#offers = offers;
  }

  get canStream(): boolean {
    return !this.#needsWholeAnswers && this.#offers.has(this.hold.server);
  }

  /** Whether the answer comes from a stream that is open, confirmed and not in doubt. */
  get isStreaming(): boolean {
    const { state, isInDoubt } = this.answer;
    return this.#isStreamed && this.#isShown && !isInDoubt && state?.staleSince === undefined;
  }

  isTouchedBy({ node, serviceId, names }: OwnWrite): boolean {
    const { ServiceName, PeerName } = this.query.args;
    if (PeerName) return false;
    if (names.some((name) => name.toLowerCase() === ServiceName.toLowerCase())) return true;
    const prefix = nodeKeyOf(node);
    if (serviceId) return this.#instances.get(prefix + serviceId.toLowerCase()) !== undefined;
    return this.#instances.keys().some((key) => key.startsWith(prefix));
  }

  /** Resolves once the answer has every write that the leader has accepted so far, or is stale. Never rejects. */
  async catchUp(): Promise<void> {
    const following = this.#following;
    if (following && this.#isShown) await this.#confirm(following.signal);
    if (this.#isShown && this.#following === following) return;
    // The next answer may be confirmed by a call that began before the write, so the leader is asked once more.
    await this.answer.outcome();
    if (this.#following && this.#isShown) await this.#confirm(this.#following.signal);
  }

  protected async attempt(signal: AbortSignal): Promise<void> {
    const { server } = this.hold;
    try {
      if (server && this.canStream && (await this.#stream(server, signal))) return;
      this.#isStreamed = false;
      await poll(this.parts.context, {
        caller: this.parts.upstream,
        hold: this.hold,
        query: this.query,
        signal,
        onReply: (reply, isWhole) => this.#receiveReply(reply, isWhole),
        isOver: () => this.canStream,
      });
    } finally {
      this.#stopFollowing();
    }
  }

  protected override get hearsOfRestores(): boolean {
    return this.isStreaming;
  }

  protected forget(reason: Doubt | "refused"): void {
    this.#stopFollowing();
    if (reason === "moved") return;
    this.#canResume = false;
    if (reason !== "new token" && reason !== "refused") return;
    this.#instances = new SortedList();
    this.#unshown = [];
  }

  /** False if this server, or this service, cannot be streamed. */
  async #stream(server: Server, signal: AbortSignal): Promise<boolean> {
    const { upstream } = this.parts;
    const { ServiceName: service, PeerName: peer } = this.query.args;
    const index = this.#canResume && this.#instances.size > 0 ? Number(this.#index) : 0;
    // The servers reset a subscription by its token's secret, so an edit to the anonymous token misses an empty one.
    const request = {
      service,
      peer,
      datacenter: upstream.datacenter,
      token: this.hold.token || ANONYMOUS,
      index,
    };
    const onEvent = streamReader(index > 0, {
      reset: () => {
        this.#stopFollowing();
        this.answer.doubt();
      },
      snapshot: (instances, index) => {
        this.#wasFiltered = false;
        this.#replace(instances, index);
        this.#startFollowing();
      },
      changes: (changes, index) => index > this.#index && this.#apply(changes, index),
    });
    this.#isStreamed = true;
    if (index > 0) this.#startFollowing();
    try {
      await upstream.subscribe(server, request, onEvent, signal);
      // The token's rights have changed, or a snapshot was restored.
      this.#canResume = false;
      return true;
    } catch (error) {
      if (signal.aborted || !hasCode(error, "UNSUPPORTED", "MALFORMED", "TIMEOUT")) throw error;
      this.#stopFollowing();
      this.answer.doubt();
      if (error instanceof NeedsWholeAnswers) this.#needsWholeAnswers = true;
      else this.#offers.noteRefusal(server, error.message);
      return false;
    }
  }

  #receiveReply(reply: ReplyOf<"Health.ServiceNodes">, isWhole: boolean): void {
    if (isWhole) this.#stopFollowing();
    else if (reply.Index <= this.#index) return;
    this.#adopt(reply);
    if (isWhole) this.#startFollowing();
  }

  #adopt({ Nodes, Index, ResultsFilteredByACLs }: ReplyOf<"Health.ServiceNodes">): void {
    this.#wasFiltered = ResultsFilteredByACLs;
    this.#replace(Nodes ?? [], Index);
  }

  #replace(instances: readonly ServiceHealth[], index: Uint64): void {
    this.#canResume = true;
    this.#apply(changesTo(this.#instances, instances), index);
  }

  #apply(changes: Change<ServiceHealth>[], index: Uint64): void {
    this.#instances.apply(changes);
    if (this.#instances.size > MAX_INSTANCES) throw new ReplyTooLarge(`${MAX_INSTANCES} instances`);
    this.#unshown = this.#unshown.concat(changes);
    this.#index = index;
    if (this.#isShown) this.#show();
    this.#advanced.emit();
  }

  #show(): void {
    const shown = this.answer.state?.reply;
    const changes = this.#unshown;
    const Nodes = shown && changes.length === 0 ? shown.Nodes : this.#instances.values();
    const isSame =
      shown?.Nodes === Nodes && shown.Index === this.#index && shown.isStreamed === this.#isStreamed;
    const meta = { LastContact: 0, KnownLeader: true, ResultsFilteredByACLs: this.#wasFiltered === true };
    this.#unshown = [];
    this.#isShown = true;
    const reply = isSame
      ? shown
      : { Index: this.#index, Nodes, isShared: true as const, isStreamed: this.#isStreamed, ...meta };
    this.answer.give(reply, changes, this.#unconfirmed);
    this.noteEmptiness(Nodes.length === 0, this.#wasFiltered);
    if (Nodes.length === 0 && this.#following) void this.#watchForHidden(this.#following.signal);
  }

  #startFollowing(): void {
    this.#following = new AbortController();
    this.#confirmUntilDone(this.#following.signal).catch(() => {}); // Only the signal rejects it.
  }

  async #confirmUntilDone(signal: AbortSignal): Promise<void> {
    const { clock, random } = this.parts.context;
    for (let failures = 1; ; failures++) {
      await this.#confirm(signal);
      if (!this.#unconfirmed) return;
      await sleep(clock, backoffMs(random, failures, FIRST_LEADER_RETRY_MS, MAX_LEADER_RETRY_MS), signal);
    }
  }

  #stopFollowing(): void {
    this.#following?.abort();
    this.#following = undefined;
    this.#isShown = this.#isWatchingHidden = false;
  }

  /** Shows the answer once it has caught up with the leader, or as stale if the leader cannot be asked. */
  async #confirm(signal: AbortSignal): Promise<void> {
    try {
      if (this.hold.staleSince !== undefined) throw new TsagentError("NO_LEADER", "No cluster leader");
      // An empty answer costs no more than its index, and says whether ACLs emptied it.
      if (this.#instances.size === 0 || !(await this.#reachesLeader(signal))) {
        const reply = await this.#askLeader(signal);
        if (!signal.aborted && reply.Index >= this.#index) this.#adopt(reply);
      }
      if (!signal.aborted) this.#unconfirmed = undefined;
    } catch (error) {
      if (!signal.aborted) this.#unconfirmed = error as TsagentError;
    }
    if (!signal.aborted) this.#show();
  }

  #askLeader(signal: AbortSignal, narrowing?: typeof INDEX_ONLY): Promise<ReplyOf<"Health.ServiceNodes">> {
    const args = { ...this.query.args, ...narrowing, AllowStale: false, Token: this.hold.token };
    const timeoutMs = narrowing || this.#instances.size === 0 ? LEADER_TIMEOUT_MS : undefined;
    return this.parts.upstream.call(this.query.method, args, { signal, server: this.hold.server, timeoutMs });
  }

  /** A stream leaves out the events that the token may not read, so it may never reach the leader's index. */
  async #reachesLeader(signal: AbortSignal): Promise<boolean> {
    const { Index: index } = await this.#askLeader(signal, INDEX_ONLY);
    if (this.#index >= index) return true;
    return waitFor<boolean>((resolve) => {
      const stopListening = this.#advanced.on(() => this.#index >= index && resolve(true));
      const cancelTimer = this.parts.context.clock.after(CATCH_UP_MS, () => resolve(false));
      return () => [stopListening, cancelTimer].forEach((cancel) => cancel());
    }, signal);
  }

  async #watchForHidden(signal: AbortSignal): Promise<void> {
    if (this.#isWatchingHidden || !this.#isStreamed || !this.hold.aclsAreOn) return;
    this.#isWatchingHidden = true;
    await watchForHiddenInstances(this.parts.context, {
      caller: this.parts.upstream,
      hold: this.hold,
      query: this.query,
      signal,
      isOver: () => this.#instances.size > 0 || this.answer.state?.hidden !== undefined,
      allFiltered: () => {
        this.#wasFiltered = true;
        this.noteEmptiness(true, true);
      },
    });
    if (!signal.aborted) this.#isWatchingHidden = false;
  }
}
