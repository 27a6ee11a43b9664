import { boolean } from "../input/shape.js";
import { systemClock } from "../runtime/clock.js";
import type { Counters } from "../runtime/counters.js";
import { LruMap } from "../runtime/lru-map.js";
import type { FetchContext, Router } from "./calling/router.lazy.js";
import { type Dispatcher, fail } from "./calling/undici.js";
import type { Diagnostics } from "./diagnostics.js";
import * as read from "./input/readers.js";
import { parseServiceName } from "./service-name.js";
import type { SharedWatches } from "./shared-watches.js";
import type { Agent } from "./types/agent.js";

const MAX_TARGETS = 256;
const PLAIN_ORIGIN = /^https?:\/\/[\w.:-]+(?=[/?#]|$)/;
const HAS_PORT = /^\s*https?:\/\/[^/?#]*:\d+(?:[/?#]|\s*$)/i;

/** The `fetch` behind each `agent.fetch`. */
const underlyingFetches = new WeakMap<typeof fetch, typeof fetch>();

const callOptions = read.fields({
  ...read.WATCH_FIELDS,
  idempotent: boolean,
  attemptTimeout: read.positiveMilliseconds,
  isFailure: read.callback<(error: unknown) => boolean>,
});

interface Target extends Pick<FetchContext, "originWithPort"> {
  host: string;
}

interface Parts {
  domain: string;
  watches: SharedWatches;
  counters: Counters;
  diagnostics: Diagnostics;
}

/** `agent.fetch` and `agent.call`. They take their arguments here, and load `calling/` for the rest. */
export class Outgoing {
  readonly #parts: Parts;
  /** Taken now, so that an application can put `agent.fetch` in its place. Another agent's would route for us. */
  readonly #fetch = underlyingFetches.get(globalThis.fetch) ?? globalThis.fetch;
  readonly #inFlight = new Set<Promise<unknown>>();
  readonly #targets = new LruMap<string, Target | null>(MAX_TARGETS);
  #router: Router | undefined;

  constructor(parts: Parts) {
    this.#parts = parts;
    underlyingFetches.set(this.fetch, this.#fetch);
  }

  readonly fetch: Agent["fetch"] = (input, init) => {
    const target = this.#targetOf(typeof input === "string" ? input : urlOf(input));
    if (!target) return this.#fetch(input, init);
    return this.#track("fetch", target.host, () => {
      const options = asPlainInit(input, init);
      const dispatcher = options.dispatcher as Dispatcher | undefined;
      options.dispatcher = this.#dispatcher({ dispatcher, originWithPort: target.originWithPort });
      return this.#fetch(input, options);
    });
  };

  readonly call: Agent["call"] = async (service, work, options) => {
    const name = read.name(service, read.argument("service"));
    const checked = read.callback<typeof work>(work, read.argument("work"));
    const { idempotent, attemptTimeout, isFailure, signal, ...selection } = callOptions(
      options,
      read.OPTIONS,
    );
    const policy = { idempotent, attemptTimeout, isFailure, signal };
    return this.#track("call", name, async () =>
      (this.#router ?? (await this.#load())).call(name, checked, selection, policy),
    );
  };

  /** Waits for those that are in flight now, and for no later ones. */
  settled(): Promise<unknown> {
    return Promise.allSettled(this.#inFlight);
  }

  async #track<Result>(operation: string, target: string, run: () => Promise<Result>): Promise<Result> {
    const running = this.#parts.diagnostics.trace(operation, target, run);
    this.#inFlight.add(running);
    try {
      return await running;
    } finally {
      this.#inFlight.delete(running);
    }
  }

  /** Null for a URL that names no service. Parsing one is a measurable share of a request, so this remembers. */
  #targetOf(url: string): Target | null {
    const origin = PLAIN_ORIGIN.exec(url)?.[0];
    if (origin === undefined) return readTarget(url, this.#parts.domain);
    if (this.#targets.peek(origin) === undefined)
      this.#targets.set(origin, readTarget(origin, this.#parts.domain));
    return this.#targets.peek(origin)!;
  }

  #dispatcher(context: FetchContext): Dispatcher {
    return {
      dispatch: (options, handler) => {
        const send = (router: Router): void => router.dispatch(options, handler, context);
        if (this.#router) send(this.#router);
        else
          this.#load()
            .then(send)
            .catch((error: unknown) => fail(handler, error));
        return true;
      },
    };
  }

  async #load(): Promise<Router> {
    const { Router } = await import("./calling/router.lazy.js");
    const { domain, watches, counters, diagnostics } = this.#parts;
    const publishAttempt = diagnostics.publishAttempt.bind(diagnostics);
    // Faster than our own clock, and `fetch` has loaded it anyway.
    const clock = { ...systemClock, now: performance.now.bind(performance) };
    const parts = { clock, random: Math.random, watches, counters, publishAttempt };
    return (this.#router ??= new Router(parts, domain));
  }
}

function urlOf(input: URL | Request): string {
  return input instanceof Request ? input.url : String(input);
}

function readTarget(text: string, domain: string): Target | null {
  const url = URL.parse(text);
  if (!url || !parseServiceName(url.hostname, domain)) return null;
  return { host: url.host, originWithPort: url.port === "" && HAS_PORT.test(text) ? url.origin : undefined };
}

/** The options as an object to which we can add, with no change in what `fetch` makes of them. */
function asPlainInit(input: unknown, init: RequestInit | undefined): Record<string, unknown> {
  // Any option at all makes `fetch` forget these two of a Request.
  if (!init && input instanceof Request)
    return { referrer: input.referrer, referrerPolicy: input.referrerPolicy };
  const plain: Record<string, unknown> = {};
  // Inherited ones too, since a Request may stand for the options.
  for (const key in init) plain[key] = init[key as keyof RequestInit];
  return plain;
}
