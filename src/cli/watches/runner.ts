import type { Agent } from "../../agent/agent.js";
import type { Watch } from "../../config/watches.js";
import { stringifyJson } from "../../http/messages/json.js";
import type { Cancel } from "../../runtime/clock.js";
import { messageOf } from "../../runtime/errors.js";
import { eventFeed } from "./event-feed.js";
import { type WatchData, runHandler } from "./handlers.js";
import { queryOf, type WatchQuery } from "./queries.js";

/** A watch's data, which is read only when its handler is free. A slow handler so skips to the latest. */
interface Feed {
  /** What the handler has not been given yet, if anything. */
  take(): WatchData | undefined;
  stop: Cancel;
}

/** Runs the configuration's `watches`. Each calls its handler once at the start and then on every change. */
export class WatchRunner {
  readonly #agent: Agent;
  readonly #closing = new AbortController();
  #running = new Map<string, Cancel>();

  constructor(agent: Agent) {
    this.#agent = agent;
    process.getBuiltinModule("node:events").setMaxListeners(0, this.#closing.signal);
  }

  /** A watch that has not changed goes on undisturbed, and a removed one's handler may finish. */
  replace(watches: Watch[]): void {
    const wanted = new Map(watches.map((watch) => [JSON.stringify(watch), watch]));
    for (const [key, stop] of this.#running) if (!wanted.has(key)) stop();
    this.#running = new Map(
      [...wanted].map(([key, watch]) => [key, this.#running.get(key) ?? this.#start(watch)]),
    );
  }

  /** Also ends the handlers that are running. */
  close(): void {
    this.replace([]);
    this.#closing.abort();
  }

  #start(watch: Watch): Cancel {
    let [busy, stopped] = [false, false];
    const deliver = async (): Promise<void> => {
      if (busy) return;
      busy = true;
      for (let change; !stopped && (change = feed.take());) await this.#handle(watch, change);
      busy = false;
    };
    const wake = (): void => queueMicrotask(() => void deliver());
    const query = queryOf(watch);
    const feed = query ? this.#queryFeed(watch, query, wake) : eventFeed(this.#agent, watch, wake);
    wake();
    return () => {
      stopped = true;
      feed.stop();
    };
  }

  async #handle(watch: Watch, change: WatchData): Promise<void> {
    const { clock, log } = this.#agent.context;
    const { signal } = this.#closing;
    const { failure, output } = await runHandler(clock, watch.handler, change, signal).catch(
      (error: unknown) => ({
        failure: messageOf(error),
        output: undefined,
      }),
    );
    if (signal.aborted) return;
    if (failure) log.error({ watch: describe(watch), reason: failure, output }, "a watch's handler failed");
    else log.debug({ watch: describe(watch), output }, "a watch's handler ran");
  }

  #queryFeed(watch: Watch, query: WatchQuery, wake: () => void): Feed {
    const { watches, context } = this.#agent;
    let latest: Parameters<WatchQuery["result"]>[0] | undefined;
    let delivered: string | undefined;
    return {
      stop: watches.watch(query, ({ reply, error }) => {
        if (error && error.code !== "CLOSED" && error.code !== "NO_SERVERS")
          context.log.warn({ watch: describe(watch), reason: error.message }, "a watch is failing");
        latest = reply;
        wake();
      }),
      take() {
        const change = latest && { index: latest.Index, json: stringifyJson(query.result(latest)) };
        latest = undefined;
        if (!change || change.json === delivered) return undefined;
        delivered = change.json;
        return change;
      },
    };
  }
}

/** Leaves out the token, and the handler, whose arguments or URL may hold one. */
function describe({ type, key, prefix, service, state, name }: Watch): string {
  return [type, key ?? prefix ?? service ?? state ?? name].filter(Boolean).join(":");
}
