import { TsagentError } from "../../src/runtime/errors.js";

/**
 * The part of the servers' catalog that anti-entropy uses, for tests on a virtual clock. It is a `Caller`;
 * wrap `call` to add delays and faults. The interop tests hold the same code to real servers.
 */
export class ModelCatalog {
  readonly nodes = new Map();
  readonly calls: { method: string; args }[] = [];
  /** Whether a token may write a service, by its name, or the node, for an empty name. */
  allows = (_token: string, _serviceName: string) => true;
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
    const name = entry?.services.get(ServiceID)?.["Service"] ?? entry?.checks.get(CheckID)?.ServiceName ?? "";
    if (!this.allows(Token, "") && !this.allows(Token, name)) {
      throw new TsagentError("PERMISSION_DENIED", "Permission denied");
    }
    if (!ServiceID && !CheckID) this.nodes.delete(Node);
    entry?.services.delete(ServiceID);
    for (const [id, check] of entry?.checks ?? []) {
      if (ServiceID ? check.ServiceID === ServiceID : id === CheckID) entry!.checks.delete(id);
    }
    return {};
  }

  #transact({ Ops, Token }) {
    const errorsOf = (problemOf) =>
      Ops.map((op, OpIndex) => ({ OpIndex, What: problemOf(op) })).filter(({ What }) => What);
    const denials = errorsOf(({ Service, Check }) => {
      const name = Service?.Service.Service ?? Check?.Check.ServiceName ?? "";
      return Check?.Verb !== "get" && !this.allows(Token, name) && "Permission denied";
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
      if (Check?.Check.ServiceID && !draft.services.has(Check.Check.ServiceID))
        return "Missing service registration";
      if (Node) Results.push({ Node: (draft.node = { ...Node.Node, ModifyIndex: ++this.#index }) });
      if (Service) draft.services.set(Service.Service.ID, Service.Service);
      if (Check) draft.checks.set(Check.Check.CheckID, Check.Check);
    });
    if (Errors.length > 0) return { Errors };
    this.nodes.set(name, draft!);
    return { Results };
  }
}
