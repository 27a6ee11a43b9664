import { TsagentError } from "../../src/runtime/errors.js";

/** Ignores case in keys, as the catalog does in IDs, and keeps the spelling that was set last. */
const spelling = (map, id) => (map?.has(id) ? id : [...(map?.keys() ?? [])].find((key) => alike(key, id)));
const alike = (a, b) => a.toLowerCase() === b?.toLowerCase();
const find = (map, id) => map?.get(spelling(map, id));
function put(map, id, value) {
  if (!map.has(id)) map.delete(spelling(map, id));
  map.set(id, value);
}

/**
 * The part of the servers' catalog that anti-entropy uses, for tests on a virtual clock. It is a `Caller`;
 * wrap `call` to add delays and faults. The interop tests hold the same code to real servers.
 */
export class ModelCatalog {
  readonly nodes = new Map();
  readonly calls: { method: string; args }[] = [];
  /** Whether a token may write a service, by its name, or the node, for an empty name. */
  allows = (_token: string, _serviceName: string) => true;
  /** Consul 2.0 refuses a rename, and authorises a check by the service under which it is listed. */
  isConsul2 = false;
  #index = 1;

  get writes() {
    return this.calls.filter(({ method }) => method === "Txn.Apply" || method === "Catalog.Deregister");
  }

  /** What the leader does for a member that is alive, or has failed. A member that left is `nodes.delete`d. */
  listMember(name: string, status = "passing") {
    const entry = this.nodes.get(name) ?? {
      node: { Node: name, ModifyIndex: ++this.#index },
      services: new Map(),
      checks: new Map(),
    };
    entry.checks.set("serfHealth", { CheckID: "serfHealth", ServiceID: "", Status: status });
    this.nodes.set(name, entry);
  }

  async call(method: string, args) {
    this.calls.push({ method, args });
    return structuredClone(this.#answer(method, structuredClone(args)));
  }

  #answer(method: string, args) {
    const entry = this.nodes.get(args.Node);
    switch (method) {
      case "Catalog.NodeServiceList":
        return {
          NodeServices: { Node: entry?.node ?? null, Services: entry ? [...entry.services.values()] : null },
        };
      case "Health.NodeChecks":
        return { HealthChecks: entry ? [...entry.checks.values()] : null };
      case "Txn.Apply":
        return this.#transact(args);
      case "Catalog.Deregister":
        return this.#deregister(args);
      case "Coordinate.Update":
        return {};
      default:
        throw new TsagentError("SERVER_ERROR", `rpc: can't find method ${method}`);
    }
  }

  #deregister({ Node, ServiceID, CheckID, Token }) {
    const entry = this.nodes.get(Node);
    const name = find(entry?.services, ServiceID)?.Service ?? find(entry?.checks, CheckID)?.ServiceName ?? "";
    if (!this.allows(Token, "") && !this.allows(Token, name)) {
      throw new TsagentError("PERMISSION_DENIED", "Permission denied");
    }
    if (!ServiceID && !CheckID) this.nodes.delete(Node);
    entry?.services.delete(spelling(entry.services, ServiceID));
    for (const [id, check] of entry?.checks ?? []) {
      if (ServiceID ? alike(check.ServiceID, ServiceID) : alike(id, CheckID)) entry!.checks.delete(id);
    }
    return {};
  }

  #transact({ Ops, Token }) {
    const errorsOf = (problemOf) =>
      Ops.map((op, OpIndex) => ({ OpIndex, What: problemOf(op) })).filter(({ What }) => What);
    const committed = this.isConsul2 ? this.nodes.get(Ops[0].Check.Check.Node) : undefined;
    const denials = errorsOf(({ Service, Check }) => {
      if (Check?.Verb === "get") return false;
      const listed = Service && find(committed?.services, Service.Service.ID);
      if (listed && listed.Service !== Service.Service.Service)
        return "service name does not match existing service name for service ID";
      const check = Check && (find(committed?.checks, Check.Check.CheckID) ?? Check.Check);
      return !this.allows(Token, Service?.Service.Service ?? check?.ServiceName ?? "") && "Permission denied";
    });
    if (denials.length > 0) return { Errors: denials };

    const name = Ops[0].Check.Check.Node;
    const draft = structuredClone(this.nodes.get(name));
    const Results: object[] = [];
    const Errors = errorsOf(({ Node, Service, Check }) => {
      if (Check?.Verb === "get") return !draft?.checks.has(Check.Check.CheckID) && "check doesn't exist";
      if (!draft) return "Missing node registration";
      if (Node && Node.Node.ModifyIndex !== draft.node.ModifyIndex)
        return "failed to set node, index is stale";
      if (Check?.Check.ServiceID && !find(draft.services, Check.Check.ServiceID))
        return "Missing service registration";
      if (Node) Results.push({ Node: (draft.node = { ...Node.Node, ModifyIndex: ++this.#index }) });
      if (Service) put(draft.services, Service.Service.ID, Service.Service);
      if (Check) put(draft.checks, Check.Check.CheckID, Check.Check);
    });
    if (Errors.length > 0) return { Errors };
    this.nodes.set(name, draft!);
    return { Results };
  }
}
