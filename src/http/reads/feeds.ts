import type { ServerResponse } from "node:http";
import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { HttpError, PLAIN_TEXT, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";

export const MAX_FEEDS = 64;
/** What a reader may leave unread before it loses lines. */
const MAX_UNREAD_BYTES = 256 * 1024;

/** The answers that go on until the caller hangs up: the log and the metrics stream. */
export class Feeds {
  readonly #context: Context;
  readonly #open = new Map<ServerResponse, Cancel>();

  constructor(context: Context) {
    this.#context = context;
  }

  open(request: ApiRequest, subscribe: (write: (text: string) => void) => Cancel): Reply {
    const stream = (response: ServerResponse, sendHead: () => void): void => {
      if (request.signal.aborted) return;
      // Counted in the step that adds it, or requests that arrive together would all find room.
      if (this.#open.size >= MAX_FEEDS) throw new HttpError(429, `${MAX_FEEDS} streams are already open`);
      sendHead();
      // A quiet log is not a stalled connection.
      response.setTimeout(0);
      const unsubscribe = subscribe((text) => {
        if (response.writableLength < MAX_UNREAD_BYTES) response.write(text);
        else this.#context.counters.add("http_stream_lines_dropped");
      });
      this.#open.set(response, unsubscribe);
      request.signal.addEventListener("abort", () => this.#end(response));
    };
    return { headers: { "Content-Type": PLAIN_TEXT }, stream };
  }

  endAll(): void {
    for (const response of this.#open.keys()) this.#end(response);
  }

  #end(response: ServerResponse): void {
    this.#open.get(response)?.();
    if (this.#open.delete(response)) response.end();
  }
}
