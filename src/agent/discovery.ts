import type { Tokens } from "../acl/tokens.js";
import { Freshness } from "../discovery/freshness/freshness.js";
import { OwnTokens } from "../discovery/freshness/own-tokens.js";
import { RestoreAlarm } from "../discovery/freshness/restore-alarm.js";
import { Watches } from "../discovery/watches.js";
import type { Context } from "../runtime/context.js";
import { Topic } from "../runtime/topic.js";
import type { ServerAccess } from "./server-access.js";

/** The watches, and the checks on the servers and tokens that they and the rest of the agent rely on. */
export class Discovery {
  readonly freshness: Freshness;
  readonly watches: Watches;
  readonly ownTokens: OwnTokens;
  /** The servers have restored a snapshot. */
  readonly restored = new Topic();
  readonly #alarm: RestoreAlarm;

  constructor(
    context: Context,
    servers: ServerAccess,
    tokens: Tokens,
    settings: { node: string; useStreamingBackend?: boolean },
  ) {
    const upstream = servers.unlimited;
    const freshness = new Freshness(context, upstream, tokens);
    this.freshness = freshness;
    this.watches = new Watches(
      { context, upstream, freshness },
      { useStreaming: settings.useStreamingBackend, admit: () => servers.rateLimit.admit() },
    );
    this.ownTokens = new OwnTokens(context, upstream, tokens);
    this.#alarm = new RestoreAlarm({ context, upstream, freshness }, settings.node, () => {
      freshness.noteRestore();
      this.restored.emit();
    });
    servers.rpc.rebalanced.on(() => freshness.server ?? this.#alarm.rearm());
    freshness.tokenRefused.on((secret) => this.ownTokens.check(secret));
  }

  close(): void {
    this.watches.close();
    this.ownTokens.close();
    this.#alarm.close();
  }
}
