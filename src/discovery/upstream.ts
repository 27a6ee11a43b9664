import type { Caller, HealthEvent, Server, Subscription } from "../rpc/caller.js";
import type { Topic } from "../runtime/topic.js";

/** What discovery needs of the servers. */
export interface Upstream extends Caller {
  /** Ours. */
  readonly datacenter: string;
  /** The live servers, in order of use. */
  list(): readonly Server[];
  readonly listChanged: Topic;
  /** Resolves when the server resets the subscription. Rejects with UNSUPPORTED if it does not stream. */
  subscribe(
    server: Server,
    request: Subscription,
    onEvent: (event: HealthEvent) => void,
    signal: AbortSignal,
  ): Promise<void>;
}
