import { type Ported, withStorablePorts } from "../catalog/ports.js";
import type { Method } from "../rpc/methods.js";
import { TsagentError } from "../runtime/errors.js";

const ordinal = (major: number, minor: number): number => major * 1000 + minor;
const PEERING = ordinal(1, 13);
const NAMED_PORTS = ordinal(1, 22);

interface Writes {
  Service?: Ported;
  Ops?: { Service?: { Service?: Ported } }[];
}

/** A server passes over a field that it does not know. This keeps that from giving a wrong answer or entry. */
export class ServerRelease {
  /** Of the oldest live server, since a call may be forwarded to any. */
  #oldest: number | undefined;

  /** `builds` are the servers' tags, such as `1.16.4:2b5841d3`. */
  update(builds: (string | undefined)[]): void {
    const releases = builds.map((build = "") => {
      const [major, minor] = build.split(".").map((part) => parseInt(part));
      return ordinal(major || 0, minor || 0);
    });
    if (releases.length > 0) this.#oldest = Math.min(...releases);
  }

  /** Otherwise the servers would answer with this cluster's own instances. */
  demandPeering(peer: string | undefined): void {
    if (peer && (this.#oldest ?? PEERING) < PEERING)
      throw new TsagentError("UNSUPPORTED", "cluster peering needs servers of Consul 1.13 or later");
  }

  /** The arguments of a call, with the ports of each service that it writes as the servers can store them. */
  adapt<Args extends object>(method: Method, args: Args): Args {
    if (method !== "Txn.Apply" && method !== "Catalog.Register") return args;
    const storesNames = (this.#oldest ?? 0) >= NAMED_PORTS;
    const adapted = <Holder extends Writes>(holder: Holder): Holder =>
      holder.Service?.Ports ? { ...holder, Service: withStorablePorts(holder.Service, storesNames) } : holder;
    const { Ops } = args as Writes;
    if (!Ops?.some((op) => op.Service?.Service?.Ports)) return adapted(args);
    return { ...args, Ops: Ops.map((op) => (op.Service ? { Service: adapted(op.Service) } : op)) };
  }
}
