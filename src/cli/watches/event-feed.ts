import type { Agent } from "../../agent/agent.js";
import type { UserEvent } from "../../agent/user-events.js";
import type { Watch } from "../../config/watches.js";
import { permission } from "../../http/access.js";
import { stringifyJson } from "../../http/messages/json.js";
import { eventIndex, eventJson } from "../../http/messages/shapes.js";
import { type Cancel, repeat } from "../../runtime/clock.js";
import { messageOf } from "../../runtime/errors.js";
import { SerialQueue } from "../../runtime/serial-queue.js";
import type { WatchData } from "./handlers.js";

/** An event may be denied only because no server answered. Consul's blocking query asks again about as often. */
const ASK_AGAIN_MS = 5 * 60_000;

/** The user events that a watch's token may read, each once. Gossip brings them all, whatever the ACLs say. */
export function eventFeed(
  { events, authorizer, context }: Pick<Agent, "events" | "authorizer" | "context">,
  { name, token }: Pick<Watch, "name" | "token">,
  wake: () => void,
): { take(): WatchData | undefined; stop: Cancel } {
  const queue = new SerialQueue();
  const allowed = new WeakSet<UserEvent>();
  const delivered = new WeakSet<UserEvent>();
  let isQueued = false;
  let isFirst = true;

  const authorise = async (): Promise<void> => {
    isQueued = false;
    const waiting = events.list().filter((event) => (!name || event.name === name) && !allowed.has(event));
    if (waiting.length === 0) return;
    const questions = waiting.map((event) => permission("event", "read", event.name));
    const answers = await authorizer.allows(token, questions);
    for (const event of waiting.filter((_, at) => answers[at])) allowed.add(event);
    wake();
  };
  const refresh = (): void => {
    if (isQueued) return;
    isQueued = true;
    queue.run(authorise).catch((error: unknown) => {
      context.log.warn(
        { watch: name ? `event:${name}` : "event", reason: messageOf(error) },
        "a watch is failing",
      );
    });
  };
  const cancels = [events.received.on(refresh), repeat(context.clock, () => ASK_AGAIN_MS, refresh)];
  refresh();

  return {
    take() {
      const fresh = events.list().filter((event) => allowed.has(event) && !delivered.has(event));
      if (fresh.length === 0 && !isFirst) return undefined;
      isFirst = false;
      for (const event of fresh) delivered.add(event);
      return { index: eventIndex(fresh), json: stringifyJson(fresh.map(eventJson)) };
    },
    stop: () => cancels.forEach((cancel) => cancel()),
  };
}
