import { isPassing } from "../../catalog/health.js";
import type { HealthCheck } from "../../rpc/types.js";
import { readRoute } from "../reads/forward.js";
import type { Route } from "../route.js";
import { sharedInstancesJson } from "../messages/instance-list.js";
import { checkJson, serviceHealthJson } from "../messages/shapes.js";
import { byNode, byService, nodeChoice } from "./catalog.js";

const json = ({ HealthChecks }: { HealthChecks: HealthCheck[] | null }): object[] =>
  HealthChecks?.map((check) => checkJson(check)) ?? [];

export const healthRoutes: Route[] = [
  readRoute("/v1/health/node/*", "Health.NodeChecks", { ...byNode, json }),
  readRoute("/v1/health/checks/*", "Health.ServiceChecks", {
    ...byService,
    // The servers refuse a tag here, and Consul's client passes over it.
    args: (request, api) => ({ ServiceName: request.argument, ...nodeChoice(request, api) }),
    json,
  }),
  readRoute("/v1/health/state/*", "Health.ChecksInState", {
    discovery: true,
    missing: "Missing check state",
    args: (request, api) => ({ State: request.argument, ...nodeChoice(request, api) }),
    json,
  }),
  readRoute("/v1/health/service/*", "Health.ServiceNodes", {
    ...byService,
    cache: "follow",
    json(reply, request) {
      const instances = (request.flag("passing") ? reply.Nodes?.filter(isPassing) : reply.Nodes) ?? [];
      return "isShared" in reply
        ? sharedInstancesJson(instances)
        : instances.map((instance) => serviceHealthJson(instance));
    },
  }),
];
