import { Tokens } from "../../../src/acl/tokens.js";
import { Freshness } from "../../../src/discovery/freshness/freshness.js";
import { RestoreAlarm } from "../../../src/discovery/freshness/restore-alarm.js";
import { Watches } from "../../../src/discovery/watches.js";
import { queryFor } from "../../../src/library/engine/queries.js";
import { WatchFeed } from "../../../src/library/engine/watch-feed.js";
import { Mirror } from "../../../src/library/mirror.js";
import { manualContext } from "../../support/context.js";
import { ModelCluster } from "./cluster.js";

export const SERVICES = ["db", "web"];

/** One agent's discovery, from the servers all the way to what an application holds, on a virtual clock. */
export function discoveryStage({ seed = 1, streams = true, useStreaming = true } = {}) {
  const context = manualContext(seed);
  const cluster = new ModelCluster(context, { streams });
  for (const token of ["first", "second"]) cluster.grant(token, SERVICES);
  context.clock.advance(100);
  const tokens = new Tokens({ default: "first" });
  const freshness = new Freshness(context, cluster, tokens);
  const watches = new Watches({ context, upstream: cluster, freshness }, { useStreaming });
  const alarm = new RestoreAlarm({ context, upstream: cluster, freshness }, "me", () =>
    freshness.noteRestore(),
  );
  alarm.rearm();

  /** `text` is the application's answer in short, and `history` has each one that it was given. */
  function watch(question) {
    const view = { text: undefined, stale: true, error: undefined, hidden: undefined, history: [] };
    const mirror = new Mirror();
    const feed = new WatchFeed(question, (fold) => {
      const { content, stale, error, hidden } = structuredClone(fold(undefined));
      const answer = mirror.update(content);
      const text = answer && (answer.instances?.map(({ node }) => node).join() ?? answer.entry?.value ?? "");
      Object.assign(view, { text, stale, error, hidden });
      if (content) view.history.push(text);
    });
    const stop = watches.watch(queryFor(question), (state) => feed.observe(state));
    return Object.assign(view, { stop });
  }

  return {
    ...context,
    cluster,
    tokens,
    freshness,
    watches,
    watch,
    run: (ms: number) => context.clock.advanceAsync(ms),
    /** The replica that holds our queries. */
    followed() {
      const { server } = cluster.calls.findLast(({ args }) => args.ServiceName ?? args.Key)!;
      return cluster.replicas.find((replica) => replica.server.name === server)!;
    },
    close() {
      watches.close();
      alarm.close();
    },
  };
}
