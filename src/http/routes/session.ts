import { SERF_HEALTH } from "../../catalog/entries.js";
import { sessionDefaults } from "../../catalog/sessions.js";
import { list, type Reader, text } from "../../input/shape.js";
import type { BySession } from "../../rpc/requests.js";
import type { Session } from "../../rpc/types.js";
import { lenientStruct, nanoseconds, texts } from "../messages/bodies.js";
import { forward, readRoute } from "../reads/forward.js";
import { HttpError, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import { type Api, type Route, usualBody } from "../route.js";
import { sessionJson } from "../messages/shapes.js";
import { byNode } from "./catalog.js";

/** A lock delay of under a microsecond is taken to be in seconds. */
const lockDelay: Reader<bigint> = (value, at) => {
  const delay = nanoseconds(value, at);
  return delay >= 0n && delay < 1000n ? delay * 1_000_000_000n : delay;
};

const sessionFields = lenientStruct({
  Name: text,
  Node: text,
  LockDelay: lockDelay,
  Behavior: text,
  TTL: text,
  Checks: texts,
  NodeChecks: texts,
  ServiceChecks: list(lenientStruct({ ID: text })),
});

const CHECK_LISTS = ["Checks", "NodeChecks"] as const;
type CheckList = (typeof CHECK_LISTS)[number];
type SessionBody = Omit<ReturnType<typeof sessionFields>, CheckList> &
  Partial<Record<CheckList, string[] | null>>;

/** In Go, null empties a list that has a default, where leaving it out keeps the default. */
export const sessionBody: Reader<SessionBody> = (value, at) => {
  const body: SessionBody = sessionFields(value, at);
  for (const [key, field] of Object.entries(value ?? {})) {
    const list = CHECK_LISTS.find((name) => name.toLowerCase() === key.toLowerCase());
    if (list && field === null) body[list] = null;
  }
  return body;
};

/** `Checks` is the older form of `NodeChecks`. Empty, it means no checks. At its default, `NodeChecks` decides. */
function sessionFrom(body: SessionBody, node: string): object {
  const { Checks = [SERF_HEALTH], ...session } = { ...sessionDefaults(node), ...body };
  if (!Checks?.length) return { ...session, NodeChecks: [] };
  const ignoresChecks = (Checks.length === 1 && Checks[0] === SERF_HEALTH) || !session.NodeChecks?.length;
  return ignoresChecks ? session : { ...session, Checks };
}

const json = ({ Sessions }: { Sessions: Session[] | null }): object[] => Sessions?.map(sessionJson) ?? [];
const missing = "Missing session";
const byId = ({ argument }: ApiRequest): BySession => ({ SessionID: argument, Session: argument });

async function create(api: Api, request: ApiRequest): Promise<Reply> {
  const Session = sessionFrom(request.body(sessionBody, {}), api.agent.identity.node);
  return { json: { ID: await forward(api, request, "Session.Apply", { Op: "create", Session }) } };
}

async function destroy(api: Api, request: ApiRequest): Promise<Reply> {
  await forward(api, request, "Session.Apply", { Op: "destroy", Session: { ID: request.argument } });
  return { json: true };
}

async function renew(api: Api, request: ApiRequest): Promise<Reply> {
  const renewed = await forward(api, request, "Session.Renew", byId(request));
  if (!renewed.Sessions) throw new HttpError(404, `Session id '${request.argument}' not found`);
  return { json: json(renewed) };
}

export const sessionRoutes: Route[] = [
  { method: "PUT", path: "/v1/session/create", access: "servers", maxBodyBytes: usualBody, handle: create },
  { method: "PUT", path: "/v1/session/destroy/*", missing, access: "servers", handle: destroy },
  { method: "PUT", path: "/v1/session/renew/*", missing, access: "servers", handle: renew },
  readRoute("/v1/session/info/*", "Session.Get", { missing, args: byId, json }),
  readRoute("/v1/session/node/*", "Session.NodeSessions", { ...byNode, discovery: false, json }),
  readRoute("/v1/session/list", "Session.List", { json }),
];
