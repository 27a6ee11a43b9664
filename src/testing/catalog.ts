import { holds, SERF_HEALTH } from "../catalog/entries.js";
import { hasTags } from "../discovery/services/selection.js";
import type { ByService, Deregistration } from "../rpc/requests.js";
import type { HealthCheck, Node, NodeService, RaftIndex, ServiceHealth, TxnReply } from "../rpc/types.js";
import { Table } from "./table.js";

export interface NodeRecord {
  node: Node;
  services: Map<string, NodeService>;
  checks: Map<string, HealthCheck>;
}

/** The operations that anti-entropy sends, all about one node. The first reads its `serfHealth`. */
export interface TxnOp {
  Node?: { Verb: "cas"; Node: Node };
  Service?: { Verb: "set"; Node: string; Service: NodeService };
  Check?: { Verb: "get" | "set"; Check: HealthCheck };
}

export interface Registration {
  node: Partial<Node> & Pick<Node, "Node">;
  service?: Partial<NodeService> & Pick<NodeService, "ID" | "Service">;
  check?: Partial<HealthCheck> & Pick<HealthCheck, "CheckID" | "ServiceID" | "Status">;
}

const alike = (one: string, other: string | undefined): boolean => one.toLowerCase() === other?.toLowerCase();

/** The catalog ignores case in names and IDs, and keeps the spelling that was set last. */
function spelling(map: Map<string, unknown>, id: string): string {
  return map.has(id) ? id : ([...map.keys()].find((key) => alike(key, id)) ?? id);
}

export function findIn<Value>(map: Map<string, Value> | undefined, id = ""): Value | undefined {
  return map?.get(spelling(map, id));
}

/** The servers' nodes, services and checks. An entry is replaced and never changed, so replies may share it. */
export class Catalog extends Table {
  readonly nodes = new Map<string, NodeRecord>();

  find(name: string | undefined): NodeRecord | undefined {
    return findIn(this.nodes, name);
  }

  instancesOf({ ServiceName, TagFilter, ServiceTags = [] }: ByService): ServiceHealth[] {
    const instances = [...this.nodes.values()].flatMap(({ node, services, checks }) =>
      [...services.values()]
        .filter(({ Service }) => alike(Service, ServiceName))
        .map((Service) => ({
          Node: node,
          Service,
          Checks: [...checks.values()].filter(({ ServiceID }) => !ServiceID || alike(ServiceID, Service.ID)),
        })),
    );
    return TagFilter ? instances.filter((instance) => hasTags(instance, ServiceTags)) : instances;
  }

  /** What the leader does for a member that is alive, or has failed. */
  listMember(name: string, Status = "passing", details: Partial<Node> = {}): void {
    const check = { Node: name, CheckID: SERF_HEALTH, Name: "Serf Health Status", ServiceID: "", Status };
    const before = this.find(name);
    const isListed = before && findIn(before.checks, SERF_HEALTH)?.Status === Status;
    if (!isListed || !holds(before.node, details)) this.register({ node: { Node: name, ...details }, check });
  }

  /** Creates the node if need be, and keeps those of its fields that are not given. */
  register({ node, service, check }: Registration): void {
    const before = this.find(node.Node);
    const record = before ?? { node: node as Node, services: new Map(), checks: new Map() };
    if (!before || !holds(before.node, node))
      record.node = { ...record.node, ...node, ...this.stamp(before?.node) };
    if (service) this.#put(record.services, service.ID, service as NodeService);
    if (check) this.#put(record.checks, check.CheckID, { Name: "", Output: "", ...check } as HealthCheck);
    this.#store(record);
  }

  deregister({ Node, ServiceID, CheckID }: Deregistration): void {
    const record = this.find(Node);
    if (!record) return;
    if (!ServiceID && !CheckID) this.nodes.delete(spelling(this.nodes, Node!));
    if (ServiceID) record.services.delete(spelling(record.services, ServiceID));
    for (const [id, check] of record.checks) {
      if (ServiceID ? alike(check.ServiceID, ServiceID) : alike(id, CheckID)) record.checks.delete(id);
    }
    this.commit();
  }

  /** Applies all of `ops`, or none. */
  transact(ops: TxnOp[]): TxnReply {
    const before = this.find(ops[0]?.Check?.Check.Node);
    const draft = before && { ...before, services: new Map(before.services), checks: new Map(before.checks) };
    const Errors = ops.flatMap((op, OpIndex) => {
      const What = this.#apply(draft, op);
      return What ? [{ OpIndex, What }] : [];
    });
    if (!draft || Errors.length > 0) return { Results: null, Errors };
    this.#store(draft);
    return { Results: ops.some((op) => op.Node) ? [{ Node: draft.node }] : [], Errors: null };
  }

  /** Gives the servers' words if it fails. */
  #apply(draft: NodeRecord | undefined, { Node, Service, Check }: TxnOp): string | undefined {
    if (Check?.Verb === "get")
      return findIn(draft?.checks, Check.Check.CheckID) ? undefined : "check doesn't exist";
    if (!draft) return "Missing node registration";
    if (Node && Node.Node.ModifyIndex !== draft.node.ModifyIndex) return "failed to set node, index is stale";
    if (Check?.Check.ServiceID && !findIn(draft.services, Check.Check.ServiceID))
      return "Missing service registration";
    if (Node) draft.node = { ...Node.Node, ...this.stamp(draft.node) };
    if (Service) this.#put(draft.services, Service.Service.ID, Service.Service);
    if (Check) this.#put(draft.checks, Check.Check.CheckID, Check.Check);
    return undefined;
  }

  #put<Entry extends RaftIndex>(entries: Map<string, Entry>, id: string, entry: Entry): void {
    const stamp = this.stamp(findIn(entries, id));
    if (!entries.has(id)) entries.delete(spelling(entries, id));
    entries.set(id, { ...entry, ...stamp });
  }

  #store(record: NodeRecord): void {
    const name = record.node.Node;
    if (!this.nodes.has(name)) this.nodes.delete(spelling(this.nodes, name));
    this.nodes.set(name, record);
    this.commit();
  }
}
