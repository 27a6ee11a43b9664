// The entry of the part that `agent.fetch` and `agent.call` load when they are first used.
import { formatEndpoint } from "../../runtime/address.js";
import { LruMap } from "../../runtime/lru-map.js";
import type { ServiceQuestion } from "../engine/queries.js";
import { namedPort, parseServiceName } from "../service-name.js";
import type { Instance } from "../types/data.js";
import { call, type CallPolicy, type Work } from "./call.js";
import { type CallingParts, Destination, type Requirement } from "./destination.js";
import { exchange, type Route } from "./exchange.js";
import { type Dispatcher, type DispatchOptions, fail, globalDispatcher, type Handler } from "./undici.js";

/** Beyond this many, the least recently used forgets how its instances have fared. */
const MAX_DESTINATIONS = 256;

type Selection = Omit<ServiceQuestion, "kind" | "name">;

/** What one call of `agent.fetch` asked for, beyond what `fetch` passes to a dispatcher. */
export interface FetchContext {
  dispatcher: Dispatcher | undefined;
  /** Set if the URL's text gave this origin its scheme's own port, which parsing drops. */
  originWithPort: string | undefined;
}

export class Router {
  readonly #parts: CallingParts;
  readonly #domain: string;
  readonly #destinations = new LruMap<string, Destination>(MAX_DESTINATIONS);
  readonly #routes = new LruMap<string, Route & { destination: Destination }>(MAX_DESTINATIONS);

  constructor(parts: CallingParts, domain: string) {
    this.#parts = parts;
    this.#domain = domain;
  }

  call<Result>(
    service: string,
    work: Work<Result>,
    selection: Selection,
    policy: CallPolicy,
  ): Promise<Result> {
    const question = questionFor(service, selection);
    const key = JSON.stringify(question);
    const destination = this.#destinations.get(key) ?? new Destination(this.#parts, question);
    this.#destinations.set(key, destination);
    return call(destination, work, policy);
  }

  dispatch(options: DispatchOptions, handler: Handler, context: FetchContext): void {
    const dispatcher = context.dispatcher ?? globalDispatcher(handler);
    const route = this.#routeTo(options.origin, options.origin === context.originWithPort);
    // A redirect may lead anywhere.
    if (!route) return void dispatcher.dispatch(options, handler);
    // Node 26.10's HTTP/2 client can spin for ever once requests are aborted and a connection is reset, as in a crash.
    if (!context.dispatcher && options.origin.startsWith("https:")) options.allowH2 = false;
    const { destination } = route;
    const send = (): void => exchange(route, destination.firstAttempt(), dispatcher, options, handler);
    if (destination.refresh()) return send();
    destination
      .load()
      .then(send)
      .catch((error: unknown) => fail(handler, error));
  }

  #routeTo(origin: string, hasSchemesPort: boolean): (Route & { destination: Destination }) | undefined {
    const key = hasSchemesPort ? `${origin}:` : origin;
    const known = this.#routes.get(key);
    if (known) return known;
    const url = new URL(origin);
    const name = parseServiceName(url.hostname, this.#domain);
    if (!name) return undefined;

    const { protocol } = url;
    const schemesPort = protocol === "https:" ? 443 : 80;
    const fixedPort = hasSchemesPort ? schemesPort : Number(url.port);
    const portOf = (instance: Instance): number =>
      fixedPort || (name.portName ? namedPort(instance, name.portName) : instance.port || schemesPort);
    const requirement: Requirement = {
      holds: (instance) => isReachable(instance.address, portOf(instance)),
      text: name.portName ? `with a port named "${name.portName}"` : "with a valid address",
    };
    const destination = new Destination(this.#parts, questionFor(name.service, name.scope), requirement);
    const route = {
      host: url.host,
      servername: url.hostname.replace(/\.$/, ""),
      clock: this.#parts.clock,
      originOf: (instance: Instance) =>
        `${protocol}//${formatEndpoint({ host: instance.address, port: portOf(instance) })}`,
      destination,
    };
    this.#routes.set(key, route);
    return route;
  }
}

/** Instances with a warning count, as in Consul's DNS: that is what their `warning` weight is for. */
function questionFor(name: string, selection: Selection): ServiceQuestion {
  return { kind: "service", name, worstStatus: "warning", ...selection };
}

/** Consul takes any text as an address, and ours goes into a URL. */
function isReachable(host: string, port: number): boolean {
  return port > 0 && /^[\w.:-]+$/.test(host) && URL.canParse(`http://${formatEndpoint({ host, port })}`);
}
