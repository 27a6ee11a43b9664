import type { ArgsOf, Method, ReplyOf } from "../rpc/methods.js";
import type { ReadOptions, Scope } from "../rpc/requests.js";
import type { QueryMeta, Session } from "../rpc/types.js";
import type { Clock } from "../runtime/clock.js";
import { waitFor } from "../runtime/wait.js";
import type { Catalog, TxnOp } from "./catalog.js";
import type { Keys } from "./keys.js";
import type { Answer } from "./rpc-link.js";
import type { Sessions } from "./sessions.js";
import type { Table } from "./table.js";

const DEFAULT_WAIT_MS = 5 * 60_000;

export interface ServerParts {
  clock: Clock;
  datacenter: string;
  /** The leader's RPC address. */
  leader: string;
  catalog: Catalog;
  keys: Keys;
  sessions: Sessions;
  fireEvent(name: string, payload: Uint8Array): void;
}

type Endpoints = {
  [M in Method]?: (args: ArgsOf<M>, signal: AbortSignal) => ReplyOf<M> | Promise<ReplyOf<M>>;
};

/** Answers every call that the library's agent makes, as one Consul server with ACLs off. Errors are in its words. */
export function answerCalls(parts: ServerParts): Answer {
  const endpoints = endpointsOf(parts);
  return async (method, args, signal) => {
    const { Datacenter } = args as Scope;
    if (Datacenter && Datacenter !== parts.datacenter) throw new Error("No path to datacenter");
    const endpoint = endpoints[method as Method];
    if (!endpoint) throw new Error(`the test cluster does not serve ${method}`);
    return endpoint(args as never, signal);
  };
}

function endpointsOf({ clock, leader, catalog, keys, sessions, fireEvent }: ServerParts): Endpoints {
  const metaOf = ({ index }: Table): QueryMeta => ({ Index: index, LastContact: 0, KnownLeader: true });

  /** A read, which first waits for `table` to pass `MinQueryIndex`. */
  function blocking<Args, Data>(table: Table, read: (args: Args) => Data) {
    return async (args: Args & ReadOptions, signal: AbortSignal): Promise<Data & QueryMeta> => {
      const { MinQueryIndex = 0, MaxQueryTime = 0 } = args;
      if (table.index <= MinQueryIndex) {
        await waitFor((resolve) => {
          const cancels = [
            clock.after(Number(MaxQueryTime) / 1e6 || DEFAULT_WAIT_MS, resolve),
            table.changed.on(() => table.index > MinQueryIndex && resolve()),
          ];
          return () => cancels.forEach((cancel) => cancel());
        }, signal);
      }
      return { ...read(args), ...metaOf(table) };
    };
  }

  return {
    "Status.Leader": () => leader,
    "Coordinate.Update": () => ({}),
    "ACL.TokenRead"() {
      throw new Error("ACL support disabled");
    },
    "Internal.EventFire"({ Name, Payload }) {
      fireEvent(`consul:event:${Name}`, Payload);
      return metaOf(catalog);
    },

    "Txn.Apply": ({ Ops }) => catalog.transact(Ops as TxnOp[]),
    "Catalog.Deregister"(target) {
      catalog.deregister(target);
      return {};
    },
    "Catalog.NodeServiceList": blocking(catalog, ({ Node }: { Node: string }) => {
      const record = catalog.find(Node);
      return {
        NodeServices: { Node: record?.node ?? null, Services: [...(record?.services.values() ?? [])] },
      };
    }),
    "Health.NodeChecks": blocking(catalog, ({ Node }: { Node: string }) => ({
      HealthChecks: [...(catalog.find(Node)?.checks.values() ?? [])],
    })),
    "Health.ServiceNodes": blocking(catalog, (args: ArgsOf<"Health.ServiceNodes">) => ({
      Nodes: catalog.instancesOf(args),
    })),

    "KVS.Get": blocking(keys, ({ Key }: { Key: string }) => {
      const entry = keys.get(Key);
      return { Entries: entry ? [entry] : null };
    }),
    "KVS.List": blocking(keys, ({ Key }: { Key: string }) => ({ Entries: keys.list(Key) })),
    async "KVS.Apply"(write, signal) {
      const { Key, Session = "" } = write.DirEnt;
      if (write.Op === "lock") {
        await sessions.lockDelayEnded(Key, signal);
        if (!sessions.has(Session)) throw new Error(`invalid session ${JSON.stringify(Session)}`);
      }
      return keys.apply(write);
    },

    "Session.Apply"({ Op, Session }) {
      if (Op === "create") return sessions.create(Session as Session);
      sessions.destroy((Session as Session).ID);
      return "";
    },
    "Session.Renew"({ SessionID }) {
      const session = sessions.renew(SessionID);
      return { Sessions: session ? [session] : null, ...metaOf(keys) };
    },
  };
}
