import type { Cancel, Clock } from "../runtime/clock.js";
import type { ErrorCode, TsagentError } from "../runtime/errors.js";
import { explain, type SettingNamer } from "../runtime/setting-error.js";
import { Topic } from "../runtime/topic.js";
import { waitFor } from "../runtime/wait.js";

export type ItemKind = "node" | "service" | "check";

/** The node is the one item of its kind, and its ID is empty. */
export interface Item {
  readonly kind: ItemKind;
  readonly id: string;
}

export const NODE_ITEM: Item = { kind: "node", id: "" };

/** What is left of a removed item until the servers have removed it too. */
export interface Removal {
  readonly token?: string;
  readonly serviceId?: string;
}

/** One version of an item that the servers have not accepted yet. A further change replaces the object. */
export interface Change extends Item {
  readonly sequence: number;
  readonly madeAt: number;
  readonly removal?: Removal;
  /** It makes a service less healthy than the catalog has it, so it goes ahead of other changes. */
  readonly isBadNews: boolean;
  readonly refusal?: TsagentError;
  readonly refusals: number;
  readonly retryAt: number;
}

/** How anti-entropy is doing as a whole. */
export interface Progress {
  /** What holds up every change: no membership, no leader and the like. */
  readonly obstacle?: TsagentError;
  /** From a join until all that was waiting has been put to the servers once. */
  readonly catchingUp: boolean;
  /** Since that join, a comparison has found our node. */
  readonly wasListed?: boolean;
}

export interface SyncState {
  /** `deferred`: only the output differs, and it is held back. `refused`: the servers said no; we keep asking. */
  state: "synced" | "pending" | "deferred" | "refused";
  reason?: string;
  code?: ErrorCode;
}

type Verdict = (sequence: number, refusal?: TsagentError) => void;

const keyOf = ({ kind, id }: Item): string => `${kind}:${id}`;

/** The difference between local state and the catalog, as far as we know it. An item that is absent is in sync. */
export class Backlog {
  readonly grew = new Topic();
  /** `obstacle` or `refusal` may have changed. */
  readonly troubleChanged = new Topic();
  readonly #clock: Clock;
  readonly #changes = new Map<string, Change>();
  /** The removals of checks, by the service that they belonged to. */
  readonly #removedChecks = new Map<string, Set<Change>>();
  readonly #waiters = new Map<string, Set<Verdict>>();
  /** The services' and checks' changes that stand refused. */
  readonly #refused = new Set<Change>();
  #progress: Progress = { catchingUp: false };
  #sequence = 0;
  #lastBadNews = 0;
  #closed: TsagentError | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get size(): number {
    return this.#changes.size;
  }

  get obstacle(): TsagentError | undefined {
    return this.#closed ?? this.#progress.obstacle;
  }

  get catchingUp(): boolean {
    return this.#progress.catchingUp;
  }

  /** If not, the catalog may differ in ways that we do not know of. */
  get wasCompared(): boolean {
    return this.#progress.wasListed === true;
  }

  /** The oldest refusal that still stands. The node's own does not count: a token may rightly lack that rule. */
  get refusal(): TsagentError | undefined {
    const [oldest] = this.#refused;
    return oldest?.refusal;
  }

  /** The `sequence` of the latest change that was bad news. */
  get lastBadNews(): number {
    return this.#lastBadNews;
  }

  setProgress(progress: Progress): void {
    const hasChanged = progress.obstacle !== this.#progress.obstacle;
    this.#progress = progress;
    if (hasChanged) this.troubleChanged.emit();
  }

  get(item: Item): Change | undefined {
    return this.#changes.get(keyOf(item));
  }

  changes(): Change[] {
    return [...this.#changes.values()];
  }

  removedChecksOf(serviceId: string): Change[] {
    return [...(this.#removedChecks.get(serviceId) ?? [])];
  }

  add({ kind, id }: Item, { removal, isBadNews }: { removal?: Removal; isBadNews?: boolean } = {}): void {
    const replaced = this.get({ kind, id });
    const sequence = ++this.#sequence;
    if (isBadNews) this.#lastBadNews = sequence;
    isBadNews ||= replaced?.isBadNews ?? false;
    const change = {
      kind,
      id,
      removal,
      isBadNews,
      sequence,
      madeAt: this.#clock.now(),
      refusals: 0,
      retryAt: 0,
    };
    if (replaced) this.#unindex(replaced);
    this.#changes.set(keyOf(change), change);
    if (removal?.serviceId) {
      const siblings = this.#removedChecks.get(removal.serviceId) ?? new Set();
      this.#removedChecks.set(removal.serviceId, siblings.add(change));
    }
    this.grew.emit();
  }

  /** The item stays pending if it changed again while the write was on its way. */
  accept(change: Change): void {
    if (this.get(change) === change) this.#changes.delete(keyOf(change));
    this.#unindex(change);
    this.#tell(change);
  }

  refuse(change: Change, refusal: TsagentError, retryAt: number): void {
    if (this.get(change) !== change) return;
    Object.assign(change, { refusal, refusals: change.refusals + 1, retryAt });
    if (change.kind !== "node") this.#refused.add(change);
    this.#tell(change, refusal);
    this.troubleChanged.emit();
  }

  /** For when the cause of a refusal may be gone, as after a new token. */
  forgetRefusals(): void {
    for (const change of this.#changes.values()) {
      Object.assign(change, { refusal: undefined, refusals: 0, retryAt: 0 });
    }
    this.#refused.clear();
    this.troubleChanged.emit();
    this.grew.emit();
  }

  stateOf(item: Item, nameSetting: SettingNamer): SyncState {
    const change = this.get(item);
    if (!change) return { state: "synced" };
    const cause = change.refusal ?? this.obstacle;
    return {
      state: change.refusal ? "refused" : "pending",
      reason: cause ? explain(cause, nameSetting) : "waiting for the servers' answer",
      code: cause?.code,
    };
  }

  /** Resolves once the servers accept the item as it is now, or a later version. Rejects if they refuse it. */
  async accepted(item: Item, signal?: AbortSignal): Promise<void> {
    const change = this.get(item);
    const failure = this.#closed ?? change?.refusal;
    if (failure) throw failure;
    if (!change) return;
    await waitFor(
      (resolve, reject) =>
        this.#listen(keyOf(item), (sequence, refusal) => {
          if (refusal) reject(refusal);
          else if (sequence >= change.sequence) resolve();
        }),
      signal,
    );
  }

  close(reason: TsagentError): void {
    this.#closed = reason;
    for (const change of this.#changes.values()) this.#tell(change, reason);
  }

  #unindex(change: Change): void {
    const serviceId = change.removal?.serviceId ?? "";
    const siblings = this.#removedChecks.get(serviceId);
    siblings?.delete(change);
    if (siblings?.size === 0) this.#removedChecks.delete(serviceId);
    if (this.#refused.delete(change)) this.troubleChanged.emit();
  }

  #listen(key: string, verdict: Verdict): Cancel {
    const waiters = this.#waiters.get(key) ?? new Set();
    this.#waiters.set(key, waiters.add(verdict));
    return () => {
      waiters.delete(verdict);
      if (waiters.size === 0) this.#waiters.delete(key);
    };
  }

  #tell(change: Change, refusal?: TsagentError): void {
    for (const verdict of this.#waiters.get(keyOf(change)) ?? []) verdict(change.sequence, refusal);
  }
}
