import type { IncomingMessage, ServerResponse } from "node:http";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { BodyReader, MAX_REQUESTS } from "./limits.js";
import { errorReply, HttpError, type Reply, send, throwAsRelayed } from "../messages/reply.js";
import { ApiRequest } from "../messages/request.js";
import type { Api, Route } from "../route.js";
import { Router } from "./router.js";
import { ROUTES } from "../routes/index.js";
import { parseTarget, redirectTo, type Target } from "./target.js";

const MESH_PATH = /^\/v1\/(?:(?:agent|catalog|health)\/(?:connect|ingress)|connect|discovery-chain)\//;
const PRETTY = /[?&]pretty(?:[=&]|$)/;

/** Takes each request through the same steps: find its route, read its body, authorise it, answer it. */
export class Dispatcher {
  inProgress = 0;
  readonly #api: Api;
  readonly #router = new Router(ROUTES);
  readonly #bodies = new BodyReader();

  constructor(api: Api) {
    this.#api = api;
  }

  /** Never rejects. */
  async serve(message: IncomingMessage, response: ServerResponse): Promise<void> {
    const { counters, log } = this.#api.agent.context;
    const { commonHeaders } = this.#api;
    counters.add("http_requests");
    this.inProgress++;
    try {
      send(response, await this.#answer(message, response), commonHeaders, PRETTY.test(message.url!));
    } catch (error) {
      const reply = errorReply(error);
      if (reply.status! >= 400 && !message.socket.destroyed) counters.add("http_requests_failed");
      // Not the URL, which may hold a token.
      if (!(error instanceof TsagentError || error instanceof HttpError)) {
        log.error({ method: message.method, reason: messageOf(error) }, "an HTTP request failed");
      }
      if (response.headersSent) response.destroy();
      else send(response, reply, commonHeaders, false);
    } finally {
      this.inProgress--;
    }
  }

  async #answer(message: IncomingMessage, response: ServerResponse): Promise<Reply> {
    const api = this.#api;
    if (this.inProgress > MAX_REQUESTS)
      throw new HttpError(429, `${MAX_REQUESTS} requests are already in progress`);
    const target = parseTarget(message.url!);
    if (api.options.blockEndpoints?.some((prefix) => target.path.startsWith(prefix))) {
      throw new HttpError(403, "Endpoint is blocked by agent configuration");
    }
    const match = this.#router.match(target.path);
    if (!match) return this.#answerUnserved(target);
    const route = match.byMethod.get(message.method!);
    if (!route) {
      const headers = { Allow: ["OPTIONS", ...match.byMethod.keys()].join(",") };
      if (message.method === "OPTIONS") return { headers };
      throw new HttpError(405, `method ${message.method} not allowed`, headers);
    }
    const writes = route.method !== "GET" && route.method !== "HEAD";
    if (writes && !api.mayWrite(message.socket)) throw new HttpError(403, "Access is restricted");
    if (route.missing && match.argument === "") throw new HttpError(400, route.missing);

    const request = new ApiRequest(message, response, match.argument, target.search);
    if (request.query.size > 0) refuseOtherTenants(request);
    if (route.maxBodyBytes) request.bytes = await this.#bodies.read(message, route.maxBodyBytes(api.options));
    return this.#run(route, request);
  }

  async #run(route: Route, request: ApiRequest): Promise<Reply> {
    const api = this.#api;
    const { authorizer } = api.agent;
    const input = route.input?.(request);
    if (route.access === "servers") {
      const landing = api.ownWrites.landed();
      if (landing) await landing;
      return Promise.resolve(route.handle(api, request, input)).catch(throwAsRelayed);
    }
    if (authorizer.enabled && typeof route.access === "function") {
      await authorizer.demand(request.token, route.access(api, request, input));
    }
    return route.handle(api, request, input);
  }

  #answerUnserved({ path, search }: Target): Reply {
    if (path === "/") return { text: "Consul Agent (tsagent)" };
    if (this.#router.match(`${path}/`)) throw redirectTo({ path: `${path}/`, search });
    const why = MESH_PATH.test(path)
      ? "Service mesh (Connect) is not supported"
      : "tsagent does not serve this route";
    // Not a 404, which clients read as "no such key, policy or entry" and act upon.
    throw new HttpError(path.startsWith("/v1/") ? 501 : 404, `${why}: ask a Consul server`);
  }
}

/** Answering from the default namespace or from this cluster would pass for the answer that was asked for. */
function refuseOtherTenants(request: ApiRequest): void {
  for (const name of ["ns", "partition"]) {
    if ((request.text(name) ?? "default") === "default") continue;
    throw new HttpError(
      400,
      `Invalid query parameter "${name}": Consul Enterprise features are not supported`,
    );
  }
  if (request.text("peer")) throw new HttpError(400, "Cluster peering is not supported: ask a Consul server");
}
