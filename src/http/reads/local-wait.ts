import { MAX_WAIT_MS } from "../../rpc/blocking.js";
import type { Topic } from "../../runtime/topic.js";
import { waitFor } from "../../runtime/wait.js";
import { blockingOf } from "../messages/read-options.js";
import type { ApiRequest } from "../messages/request.js";
import type { Api } from "../route.js";

/** A blocking query on the agent's own state: looks again after each change, until there is news or `?wait` ends. */
export async function blockLocally<View, Change>(
  { agent }: Api,
  request: ApiRequest,
  query: {
    changes: Topic<Change>;
    matters(change: Change): boolean;
    look(): Promise<View>;
    isNews(view: View): boolean;
  },
): Promise<View> {
  const { clock } = agent.context;
  const deadline = clock.now() + (blockingOf(request).waitMs ?? MAX_WAIT_MS);
  let changed: boolean;
  let wake: (() => void) | undefined;
  // Subscribed throughout, because looking may wait for the servers to authorise it.
  const unsubscribe = query.changes.on((change) => {
    if (!query.matters(change)) return;
    changed = true;
    wake?.();
  });
  try {
    for (;;) {
      changed = false;
      const view = await query.look();
      const leftMs = deadline - clock.now();
      if (query.isNews(view) || leftMs <= 0) return view;
      if (!changed) await waitFor((resolve) => clock.after(leftMs, (wake = resolve)), request.signal);
    }
  } finally {
    unsubscribe();
  }
}
