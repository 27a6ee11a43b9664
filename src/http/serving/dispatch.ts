import type { IncomingMessage, ServerResponse } from "node:http";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { BodyReader, MAX_REQUESTS } from "./limits.js";
import { errorReply, HttpError, type Reply, send, throwAsRelayed } from "../messages/reply.js";
import { ApiRequest } from "../messages/request.js";
import type { Api, Route } from "../route.js";
import { Router } from "./router.js";
import { ROUTES } from "../routes/index.js";
import { parseRequestPath, redirectTo, type RequestPath, tidyingRedirect } from "./request-path.js";

const MESH_PATH = /^\/v1\/(?:(?:agent|catalog|health)\/(?:connect|ingress)|connect|discovery-chain)\//;
/** Consul has these, so a 404 would read as "no such entry", and clients would act upon it. */
const SERVERS_PATH =
  /^\/v1\/(?:config|peerings?|internal|catalog\/gateway-services|operator\/raft\/transfer-leader)(?:\/|$)/;
const TENANTS = [
  { parameter: "ns", header: "X-Consul-Namespace", lowerCase: "x-consul-namespace", feature: "Namespaces" },
  {
    parameter: "partition",
    header: "X-Consul-Partition",
    lowerCase: "x-consul-partition",
    feature: "Partitions",
  },
];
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
      // The URL is not logged, because it may hold a token.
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
    const target = parseRequestPath(message.url!);
    if (api.options.blockEndpoints?.some((prefix) => decodeURIComponent(target.path).startsWith(prefix))) {
      throw new HttpError(403, "Endpoint is blocked by agent configuration");
    }
    const match = this.#router.match(target.path);
    const writes = message.method !== "GET" && message.method !== "HEAD";
    // A write is never sent on to another key or ID than the one that it names.
    if (!target.isTidy && !(match && writes)) throw tidyingRedirect(target);
    if (!match) return this.#answerUnserved(target);
    const route = match.byMethod.get(message.method!);
    if (!route) {
      const headers = { Allow: ["OPTIONS", ...match.byMethod.keys()].join(",") };
      if (message.method === "OPTIONS") return { headers };
      throw new HttpError(405, `method ${message.method} not allowed`, headers);
    }
    if (writes && !api.mayWrite(message.socket)) throw new HttpError(403, "Access is restricted");
    if (route.missing && match.argument === "") throw new HttpError(400, route.missing);
    if (route.untidy && !target.isTidy) throw new HttpError(400, route.untidy);

    const request = new ApiRequest(message, response, decodeURIComponent(match.argument), target.search);
    refuseOtherTenants(request);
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

  #answerUnserved({ path, search }: RequestPath): Reply {
    if (path === "/") return { text: "Consul Agent (tsagent)" };
    if (this.#router.match(`${path}/`)) throw redirectTo(`${path}/`, search);
    if (MESH_PATH.test(path))
      throw new HttpError(501, "Service mesh (Connect) is not supported: ask a Consul server");
    if (SERVERS_PATH.test(path))
      throw new HttpError(501, "tsagent does not serve this route: ask a Consul server");
    // Clients tell the edition by the 404 for `namespaces` and `partitions`.
    const hint = path.includes("/v1/")
      ? "not a recognized HTTP API endpoint"
      : "if attempting to use the HTTP API, ensure the path starts with '/v1/'";
    throw new HttpError(404, `Invalid URL path: ${hint}\n`);
  }
}

/** Ignoring a namespace or partition would read or write the default one without the caller knowing. */
function refuseOtherTenants(request: ApiRequest): void {
  for (const { parameter, header, lowerCase, feature } of TENANTS) {
    const inHeader = isOtherTenant(request.message.headers[lowerCase]);
    if (!inHeader && !request.query.getAll(parameter).some(isOtherTenant)) continue;
    const where = inHeader ? `header: "${header}"` : `query parameter: "${parameter}"`;
    throw new HttpError(400, `Invalid ${where} - ${feature} are a Consul Enterprise feature`);
  }
}

function isOtherTenant(name: unknown): boolean {
  return Boolean(name) && name !== "default";
}
