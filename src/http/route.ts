import type { Socket } from "node:net";
import type { Agent } from "../agent/agent.js";
import type { AclQuestion } from "../rpc/types.js";
import type { Topic } from "../runtime/topic.js";
import type { ReadCache } from "./reads/cache.js";
import type { Feeds } from "./reads/feeds.js";
import { MAX_BODY_BYTES } from "./serving/limits.js";
import type { HttpHooks, HttpOptions } from "./options.js";
import type { OwnWrites } from "./reads/own-writes.js";
import type { Headers, Reply } from "./messages/reply.js";
import type { ApiRequest } from "./messages/request.js";

/** What the routes of one server share. */
export interface Api {
  readonly agent: Agent;
  readonly hooks: HttpHooks;
  readonly cache: ReadCache;
  readonly ownWrites: OwnWrites;
  readonly feeds: Feeds;
  /** Fires when the server starts to close. */
  readonly closing: Topic;
  options: HttpOptions;
  commonHeaders: Headers;
  readonly addresses: string[];
  /** `allow_write_http_from`. */
  mayWrite(socket: Socket): boolean;
}

/** Every route says who may call it, so none is open by omission. */
export type Access<Input> =
  /** The caller's token goes with the call, and the servers judge it. */
  | "servers"
  /** The route itself leaves out, or refuses, what the token may not read. */
  | "filtered"
  | "public"
  /** All of these permissions. Asked only when ACLs are on. */
  | ((api: Api, request: ApiRequest, input: Input) => AclQuestion[]);

export interface Route<Input = unknown> {
  readonly method: "GET" | "HEAD" | "PUT" | "POST" | "DELETE";
  readonly path: string;
  /** The text of the 400 for a path whose `*` is empty, where that is not allowed. */
  readonly missing?: string;
  /** The text of the 400 for a write whose `*` has an unescaped `//`, `.` or `..`, where that is ambiguous. */
  readonly untidy?: string;
  /** The cap on the body. A route without one takes no body, or reads it itself. */
  readonly maxBodyBytes?: (options: HttpOptions) => number;
  /** Reads what both `access` and `handle` need from the request. */
  input?(request: ApiRequest): Input;
  readonly access: Access<Input>;
  handle(api: Api, request: ApiRequest, input: Input): Reply | Promise<Reply>;
}

/** Type-checks a route against its own `Input`, then erases that type so that the route fits in a `Route[]`. */
export function withInput<Input>(route: Route<Input> & Pick<Required<Route<Input>>, "input">): Route {
  return route as Route;
}

export const usualBody = (): number => MAX_BODY_BYTES;

/** Routes that exist only while a feature is on. `guard` throws when it is off. */
export function guarded(guard: (api: Api) => void, routes: Route[]): Route[] {
  return routes.map((route) => ({
    ...route,
    handle(api, request, input) {
      guard(api);
      return route.handle(api, request, input);
    },
  }));
}
