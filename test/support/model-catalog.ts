import { TsagentError } from "../../src/runtime/errors.js";
import { Catalog, findIn } from "../../src/testing/catalog.js";

/**
 * The test cluster's catalog as a `Caller` for anti-entropy, with ACLs added, for tests on a virtual clock.
 * Wrap `call` to add delays and faults. The interop tests hold the same code to real servers.
 */
export class ModelCatalog extends Catalog {
  readonly calls: { method: string; args }[] = [];
  /** Whether a token may write a service, by its name, or the node, for an empty name. */
  allows = (_token: string, _serviceName: string) => true;
  /** Consul 2.0 refuses a rename, and authorises a check by the service under which it is listed. */
  isConsul2 = false;

  get writes() {
    return this.calls.filter(({ method }) => method === "Txn.Apply" || method === "Catalog.Deregister");
  }

  async call(method: string, args) {
    this.calls.push({ method, args });
    return structuredClone(this.#answer(method, structuredClone(args)));
  }

  #answer(method: string, args) {
    const entry = this.find(args.Node);
    switch (method) {
      case "Catalog.NodeServiceList":
        return {
          NodeServices: { Node: entry?.node ?? null, Services: entry ? [...entry.services.values()] : null },
        };
      case "Health.NodeChecks":
        return { HealthChecks: entry ? [...entry.checks.values()] : null };
      case "Txn.Apply": {
        const Errors = this.#denials(args);
        return Errors.length > 0 ? { Errors } : this.transact(args.Ops);
      }
      case "Catalog.Deregister":
        this.#authoriseRemoval(entry, args);
        this.deregister(args);
        return {};
      case "Coordinate.Update":
        return {};
      default:
        throw new TsagentError("SERVER_ERROR", `rpc: can't find method ${method}`);
    }
  }

  #authoriseRemoval(entry, { ServiceID, CheckID, Token }) {
    const name =
      findIn(entry?.services, ServiceID)?.Service ?? findIn(entry?.checks, CheckID)?.ServiceName ?? "";
    if (!this.allows(Token, "") && !this.allows(Token, name)) {
      throw new TsagentError("PERMISSION_DENIED", "Permission denied");
    }
  }

  #denials({ Ops, Token }) {
    const committed = this.isConsul2 ? this.find(Ops[0].Check.Check.Node) : undefined;
    const denialOf = ({ Service, Check }) => {
      if (Check?.Verb === "get") return false;
      const listed = Service && findIn(committed?.services, Service.Service.ID);
      if (listed && listed.Service !== Service.Service.Service)
        return "service name does not match existing service name for service ID";
      const check = Check && (findIn(committed?.checks, Check.Check.CheckID) ?? Check.Check);
      return !this.allows(Token, Service?.Service.Service ?? check?.ServiceName ?? "") && "Permission denied";
    };
    return Ops.map((op, OpIndex) => ({ OpIndex, What: denialOf(op) })).filter(({ What }) => What);
  }
}
