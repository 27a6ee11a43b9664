import type { UserEvent } from "../../agent/user-events.js";
import { permission, readable } from "../access.js";
import { blockLocally } from "../reads/local-wait.js";
import { blockingOf, datacenterOf } from "../messages/read-options.js";
import type { Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import { type Api, type Route, usualBody } from "../route.js";
import { eventIndex, eventJson } from "../messages/shapes.js";

async function list(api: Api, request: ApiRequest): Promise<Reply> {
  const { events } = api.agent;
  const name = request.text("name");
  const known = BigInt(blockingOf(request).index);
  const matters = (event: UserEvent): boolean => name === undefined || event.name === name;
  const { items, headers } = await blockLocally(api, request, {
    changes: events.received,
    matters,
    look: () =>
      readable(api, request, events.list().filter(matters), (event) =>
        permission("event", "read", event.name),
      ),
    isNews: (view) => eventIndex(view.items) !== known,
  });
  return { headers: { ...headers, "X-Consul-Index": String(eventIndex(items)) }, json: items.map(eventJson) };
}

async function fire({ agent }: Api, request: ApiRequest): Promise<Reply> {
  const event = await agent.events.fire({
    name: request.argument,
    payload: request.bytes,
    nodeFilter: request.text("node"),
    serviceFilter: request.text("service"),
    tagFilter: request.text("tag"),
    datacenter: datacenterOf(request),
    token: request.token,
  });
  return { json: eventJson(event) };
}

export const eventRoutes: Route[] = [
  { method: "GET", path: "/v1/event/list", access: "filtered", handle: list },
  {
    method: "PUT",
    path: "/v1/event/fire/*",
    missing: "Missing name",
    access: "servers",
    maxBodyBytes: usualBody,
    handle: fire,
  },
];
