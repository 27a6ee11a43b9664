// Each type of watch as a query, and as the JSON that the matching HTTP route would give.
import { isPassing } from "../../catalog/health.js";
import { hasTags } from "../../discovery/services/selection.js";
import { type Query, serviceQuery, type ServiceReply } from "../../discovery/watches.js";
import type { Watch } from "../../config/watches.js";
import { checkJson, kvEntryJson, nodeJson, serviceHealthJson } from "../../http/messages/shapes.js";
import { type ArgsOf, type BlockingMethod, type ReplyOf, withOptions } from "../../rpc/methods.js";
import type { QueryMeta } from "../../rpc/types.js";

export interface WatchQuery extends Query {
  result(reply: QueryMeta): unknown;
}

export function queryOf(watch: Watch): WatchQuery | undefined {
  const { type, service, state, tag: tags = [] } = watch;
  const common = {
    Datacenter: watch.datacenter || undefined,
    Token: watch.token || undefined,
    AllowStale: watch.stale,
    Filter: watch.filter,
  };
  const query = <M extends BlockingMethod>(
    method: M,
    args: ArgsOf<M>,
    result: (reply: ReplyOf<M>) => unknown,
  ): WatchQuery => ({
    method,
    args: withOptions(args, common),
    result: (reply) => result(reply as ReplyOf<M>),
  });
  const checks = ({ HealthChecks }: ReplyOf<"Health.ServiceChecks">): unknown =>
    (HealthChecks ?? []).map((check) => checkJson(check));
  const asKey = (path = ""): { Key: string } => ({ Key: path.replace(/^\//, "") });

  switch (type) {
    case "key":
      return query("KVS.Get", asKey(watch.key), ({ Entries }) => Entries?.map(kvEntryJson)[0] ?? null);
    case "keyprefix":
      return query("KVS.List", asKey(watch.prefix), ({ Entries }) =>
        Entries?.length ? Entries.map(kvEntryJson) : null,
      );
    case "services":
      return query("Catalog.ListServices", {}, ({ Services }) =>
        // Go's maps come in any order, which must not pass for a change.
        Object.fromEntries(
          Object.keys(Services ?? {})
            .sort()
            .map((name) => [name, Services![name]?.toSorted() ?? []]),
        ),
      );
    case "nodes":
      return query("Catalog.ListNodes", {}, ({ Nodes }) => (Nodes ?? []).map(nodeJson));
    case "service": {
      const result = (reply: QueryMeta): unknown =>
        ((reply as ServiceReply).Nodes ?? [])
          .filter((instance) => hasTags(instance, tags) && (!watch.passingonly || isPassing(instance)))
          .map((instance) => serviceHealthJson(instance));
      if (watch.filter) return query("Health.ServiceNodes", { ServiceName: service }, result);
      return { ...serviceQuery(service!, { datacenter: common.Datacenter, token: common.Token }), result };
    }
    case "checks":
      return service
        ? query("Health.ServiceChecks", { ServiceName: service }, checks)
        : query("Health.ChecksInState", { State: state ?? "any" }, checks);
    case "event":
      return undefined; // Events come by gossip.
  }
}
