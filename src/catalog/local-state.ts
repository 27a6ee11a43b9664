import type { Context } from "../runtime/context.js";
import { Topic } from "../runtime/topic.js";
import { Backlog, type Change, type Item, NODE_ITEM, type SyncState } from "./backlog.js";
import { DeferredOutputs } from "./deferred-outputs.js";
import type { CheckResult, NamedCheck, NamedService, Source } from "./definitions.js";
import {
  type CheckEntry,
  checkEntry,
  type NodeEntry,
  same,
  type ServiceEntry,
  serviceEntry,
} from "./entries.js";
import { isWorse } from "./health.js";

export interface LocalService {
  readonly definition: NamedService;
  readonly source: Source;
  /** Entries are replaced, never changed in place, so a write in flight keeps its version. */
  entry: ServiceEntry;
  readonly checkIds: Set<string>;
  /** It is left from an earlier run, and nothing has shown yet that it is still served. */
  isUnconfirmed: boolean;
}

export interface LocalCheck {
  readonly definition: NamedCheck;
  readonly source: Source;
  entry: CheckEntry;
  /** False while its status is only the one that its definition starts it with. */
  hasResult: boolean;
  /** When the current run of critical results began. A check that has had no result has none. */
  criticalSince?: number;
}

export interface OutputPolicy {
  checkUpdateIntervalMs: number;
  discardCheckOutput: boolean;
}

/** The catalog ignores case in IDs. */
export const catalogKeyOf = ({ kind, id }: Item): string => `${kind}:${id.toLowerCase()}`;

/** A check that is critical only because it has yet to run has not failed. */
const hasFailed = ({ entry, hasResult, definition }: LocalCheck): boolean =>
  entry.Status === "critical" && (hasResult || definition.probe.kind === "maintenance");

/** What this node owns. Every change lands in the backlog, from which anti-entropy writes it. */
export class LocalState {
  readonly backlog: Backlog;
  /** A service or a check came, went or changed, other than in its output. `serviceId` is empty for the node's. */
  readonly changed = new Topic<Item & { serviceId: string }>();
  readonly #context: Context;
  readonly #policy: OutputPolicy;
  readonly #services = new Map<string, LocalService>();
  readonly #checks = new Map<string, LocalCheck>();
  readonly #nodeCheckIds = new Set<string>();
  readonly #idsByCatalogKey = new Map<string, string>();
  readonly #deferredOutputs: DeferredOutputs;
  readonly #withheld = new Set<string>();
  /** The node's own checks that are critical here, and that the servers will not take. */
  readonly #refusedNodeFailures = new Set<string>();
  #withholdRule: (service: LocalService) => boolean = () => false;
  #node: NodeEntry;

  constructor(context: Context, node: NodeEntry, policy: OutputPolicy) {
    this.backlog = new Backlog(context.clock);
    this.#context = context;
    this.#node = node;
    this.#policy = policy;
    this.#deferredOutputs = new DeferredOutputs(context, (id) => {
      if (this.isListed({ kind: "check", id })) this.backlog.add({ kind: "check", id });
    });
    this.backlog.add(NODE_ITEM);
  }

  get node(): NodeEntry {
    return this.#node;
  }

  get services(): ReadonlyMap<string, LocalService> {
    return this.#services;
  }

  get checks(): ReadonlyMap<string, LocalCheck> {
    return this.#checks;
  }

  /** The checks of one service, or the node's own for an empty ID. */
  checksOf(serviceId: string): LocalCheck[] {
    return [...(this.#checkIdsOf(serviceId) ?? [])].map((id) => this.#checks.get(id)!);
  }

  /** The ID, in whatever case, of the service or check here that the catalog would take for `item`. */
  spellingOf(item: Item): string | undefined {
    return this.#idsByCatalogKey.get(catalogKeyOf(item));
  }

  /** Whether the catalog should hold a service or check with this ID, in whatever case. */
  isListed(item: Item): boolean {
    const id = this.spellingOf(item);
    if (id === undefined) return false;
    return !this.#withheld.has(item.kind === "check" ? this.#checks.get(id)!.entry.ServiceID : id);
  }

  isWithheld(serviceId: string): boolean {
    return this.#withheld.has(serviceId);
  }

  /** The change to its service that a check's change has to wait for. */
  blockerOf({ kind, id, removal }: Change): Change | undefined {
    if (kind !== "check") return undefined;
    const serviceId = removal ? removal.serviceId : this.#checks.get(id)?.entry.ServiceID;
    return serviceId ? this.backlog.get({ kind: "service", id: serviceId }) : undefined;
  }

  putNode(node: NodeEntry): void {
    if (same(node, this.#node)) return;
    this.#node = node;
    this.backlog.add(NODE_ITEM);
  }

  putService(definition: NamedService, source: Source, isUnconfirmed = false): void {
    const { id } = definition;
    const old = this.#services.get(id);
    const entry = serviceEntry(definition);
    this.#services.set(id, {
      definition,
      source,
      entry: old?.entry ?? entry,
      checkIds: old?.checkIds ?? new Set(),
      isUnconfirmed,
    });
    this.#idsByCatalogKey.set(catalogKeyOf({ kind: "service", id }), id);
    this.replaceServiceEntry(entry);
    this.#reviewWithholding(id);
    // Written even when nothing differs: registering again is how users repair a catalog or try a new token.
    if (!this.#withheld.has(id)) this.backlog.add({ kind: "service", id });
  }

  /**
   * Keeps the services for which `rule` holds out of the catalog, present and later ones, until another rule
   * replaces it. They stay registered here, and their checks run.
   */
  withhold(rule: (service: LocalService) => boolean): void {
    this.#withholdRule = rule;
    for (const id of this.#services.keys()) this.#reviewWithholding(id);
  }

  /** Something has shown that a service from an earlier run is still served. */
  confirm(id: string): void {
    const service = this.#services.get(id);
    if (!service?.isUnconfirmed) return;
    service.isUnconfirmed = false;
    this.#reviewWithholding(id);
    this.changed.emit({ kind: "service", id, serviceId: id });
  }

  /** While the servers refuse a failing check of the whole node, only their absence shows that its services are down. */
  noteCheckVerdict(id: string, { isRefused }: { isRefused: boolean }): void {
    const withholds = isRefused && this.#nodeCheckIds.has(id) && hasFailed(this.#checks.get(id)!);
    if (withholds === this.#refusedNodeFailures.has(id)) return;
    if (withholds) this.#refusedNodeFailures.add(id);
    else this.#refusedNodeFailures.delete(id);
    this.withhold(this.#withholdRule);
  }

  /** Has a service written with its checks at once, even if it is waiting after a refusal. */
  rewriteService(id: string): void {
    if (!this.#services.has(id) || this.#withheld.has(id)) return;
    this.backlog.add({ kind: "service", id }, { isBadNews: true });
  }

  /** Also for what the catalog may dictate, such as overridden tags. */
  replaceServiceEntry(entry: ServiceEntry): void {
    this.#services.get(entry.ID)!.entry = entry;
    for (const check of this.checksOf(entry.ID)) {
      const updated = { ...check.entry, ServiceName: entry.Service, ServiceTags: entry.Tags };
      if (!same(updated, check.entry)) this.#replaceCheckEntry(check, updated);
    }
    this.changed.emit({ kind: "service", id: entry.ID, serviceId: entry.ID });
  }

  removeService(id: string): void {
    const service = this.#services.get(id);
    if (!service) return;
    this.#services.delete(id);
    this.#forgetSpelling({ kind: "service", id });
    this.#withheld.delete(id);
    this.#queueServiceRemoval(service);
    for (const checkId of service.checkIds) this.removeCheck(checkId);
    this.changed.emit({ kind: "service", id, serviceId: id });
  }

  /** Its service must be present. A check that is registered again keeps its last result, whatever `first` is. */
  putCheck(definition: NamedCheck, source: Source, first?: CheckResult): void {
    const { id, serviceId = "" } = definition;
    const old = this.#checks.get(id);
    if (old) this.#checkIdsOf(old.entry.ServiceID)?.delete(id);
    const entry = checkEntry(this.#node.Node, definition, this.#services.get(serviceId)?.entry, {
      status: old?.entry.Status ?? first?.status ?? definition.status ?? "critical",
      output: old?.entry.Output ?? first?.output ?? "",
    });
    // As in Consul, an application that restarts and registers again is not removed while it boots.
    const criticalSince = old?.criticalSince === undefined ? undefined : this.#context.clock.now();
    const check = { definition, source, entry, criticalSince, hasResult: old?.hasResult ?? false };
    this.#checks.set(id, check);
    this.#idsByCatalogKey.set(catalogKeyOf({ kind: "check", id }), id);
    this.#checkIdsOf(serviceId)!.add(id);
    if (this.#withheld.has(serviceId)) this.#queueCheckRemoval(check);

    // A failing check that is added to a listed service, such as maintenance, takes that service out.
    const serviceChange = this.backlog.get({ kind: "service", id: serviceId });
    const mayBeListed = !serviceChange || serviceChange.refusal !== undefined;
    this.#replaceCheckEntry(check, entry, mayBeListed && entry.Status !== "passing");
    // The service that it came from has changed too.
    if (old && old.entry.ServiceID !== serviceId)
      this.changed.emit({ kind: "check", id, serviceId: old.entry.ServiceID });
  }

  removeCheck(id: string): void {
    const check = this.#checks.get(id);
    if (!check) return;
    const serviceId = check.entry.ServiceID;
    this.#checks.delete(id);
    this.#forgetSpelling({ kind: "check", id });
    this.#checkIdsOf(serviceId)?.delete(id);
    this.#queueCheckRemoval(check);
    this.changed.emit({ kind: "check", id, serviceId });
  }

  recordResult(id: string, result: CheckResult): void {
    const check = this.#checks.get(id);
    if (!check) return;
    const { clock, log } = this.#context;
    const { checkUpdateIntervalMs, discardCheckOutput } = this.#policy;
    const { status } = result;
    // Half a surrogate pair would be altered on its way, and the catalog's copy would never equal ours.
    const output = discardCheckOutput ? "" : result.output.replace(/\p{Cs}/gu, "\uFFFD");
    check.hasResult = true;
    check.criticalSince = status === "critical" ? (check.criticalSince ?? clock.now()) : undefined;

    const sameStatus = status === check.entry.Status;
    if (sameStatus && output === check.entry.Output) return;
    const entry = { ...check.entry, Status: status, Output: output };
    if (!sameStatus) {
      this.#replaceCheckEntry(check, entry, isWorse(status, check.entry.Status));
      // Queued behind the write to the catalog, which would otherwise wait for the log.
      const level = status === "passing" ? "info" : "warn";
      return queueMicrotask(() => log[level]({ check: id }, `check is now ${status}`));
    }
    if (checkUpdateIntervalMs <= 0) return this.#replaceCheckEntry(check, entry);
    check.entry = entry;
    this.#deferredOutputs.defer(id, checkUpdateIntervalMs);
  }

  isOutputDeferred(checkId: string): boolean {
    return this.#deferredOutputs.has(checkId);
  }

  syncState(item: Item): SyncState {
    const serviceId = item.kind === "check" ? this.#checks.get(item.id)?.entry.ServiceID : item.id;
    if (this.#withheld.has(serviceId ?? "")) {
      const until =
        this.#refusedNodeFailures.size > 0
          ? "the node's refused check stops failing"
          : "the service is known to serve";
      return { state: "pending", reason: `kept out of the catalog until ${until}` };
    }
    const state = this.backlog.stateOf(this.#blockerOfItem(item) ?? item, this.#context.nameSetting);
    if (state.state !== "synced" || item.kind !== "check" || !this.isOutputDeferred(item.id)) return state;
    return {
      state: "deferred",
      reason: "only the output changed, and it is sent within check_update_interval",
    };
  }

  /**
   * Resolves once the servers hold the item as it is now, a service together with its checks, or no longer hold
   * one that was removed. Held-back output is sent first. Rejects if they refuse it or the agent stops.
   */
  async synced(item: Item, signal?: AbortSignal): Promise<void> {
    const items = [item];
    if (item.kind === "service") {
      for (const id of this.#services.get(item.id)?.checkIds ?? []) items.push({ kind: "check", id });
      for (const removed of this.backlog.removedChecksOf(item.id)) items.push(removed);
    }
    for (const { kind, id } of items) if (kind === "check") this.#deferredOutputs.release(id);
    const blocker = this.#blockerOfItem(item);
    if (blocker) items.push(blocker);
    await Promise.all(items.map((each) => this.backlog.accepted(each, signal)));
  }

  close(): void {
    this.#deferredOutputs.releaseAll();
  }

  #blockerOfItem(item: Item): Change | undefined {
    const change = this.backlog.get(item);
    return change && this.blockerOf(change);
  }

  #forgetSpelling(item: Item): void {
    if (this.spellingOf(item) === item.id) this.#idsByCatalogKey.delete(catalogKeyOf(item));
  }

  #checkIdsOf(serviceId: string): Set<string> | undefined {
    return serviceId === "" ? this.#nodeCheckIds : this.#services.get(serviceId)?.checkIds;
  }

  #reviewWithholding(id: string): void {
    const service = this.#services.get(id)!;
    const isWithheld =
      service.isUnconfirmed || this.#refusedNodeFailures.size > 0 || this.#withholdRule(service);
    if (isWithheld === this.#withheld.has(id)) return;
    if (isWithheld) {
      this.#withheld.add(id);
      this.#queueServiceRemoval(service);
      for (const check of this.checksOf(id)) this.#queueCheckRemoval(check);
    } else {
      this.#withheld.delete(id);
      this.backlog.add({ kind: "service", id });
      for (const checkId of service.checkIds) this.backlog.add({ kind: "check", id: checkId });
    }
    this.changed.emit({ kind: "service", id, serviceId: id });
  }

  #queueServiceRemoval({ definition: { id, token } }: LocalService): void {
    this.backlog.add({ kind: "service", id }, { removal: { token }, isBadNews: true });
  }

  #queueCheckRemoval({ definition: { id, token }, entry }: LocalCheck): void {
    this.#deferredOutputs.drop(id);
    this.backlog.add({ kind: "check", id }, { removal: { token, serviceId: entry.ServiceID } });
  }

  #replaceCheckEntry(check: LocalCheck, entry: CheckEntry, isBadNews = false): void {
    const { CheckID: id, ServiceID: serviceId } = entry;
    const item = { kind: "check", id, serviceId } as const;
    check.entry = entry;
    this.#deferredOutputs.drop(id);
    if (!this.#withheld.has(serviceId)) this.backlog.add(item, { isBadNews });
    // A check waits for its service, and bad news must not sit out that service's backoff.
    if (isBadNews && this.backlog.get({ kind: "service", id: serviceId })?.refusal)
      this.rewriteService(serviceId);
    this.changed.emit(item);
  }
}
