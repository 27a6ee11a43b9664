/**
 * A lifeline is an idle TCP connection from one tsagent to another, its holder. The kernel closes it the moment that
 * the process dies, so the holder need not wait for a probe to find that out. docs/gossip.md has the design.
 */
import type { Context } from "../../runtime/context.js";
import type { PoolRules } from "../delegate.js";
import type { Pool } from "../pool.js";
import type { InboundStream, Transport } from "../transport.js";
import { lifelineMessages } from "../wire/lifeline-messages.js";
import { malformed } from "../wire/message-set.js";
import { HeldLines } from "./held-lines.js";
import { OwnLines } from "./own-lines.js";

export class Lifelines {
  /** Those that others hold for us. */
  readonly own: OwnLines;
  /** Those that we hold for others. */
  readonly held: HeldLines;

  constructor(context: Context, pool: Pool, rules: PoolRules, transport: Transport) {
    this.own = new OwnLines(context, pool, rules, (to, events) => transport.dialLine!(to, events));
    this.held = new HeldLines(context, pool, rules);
  }

  /** Returns the reply, if there is one. */
  handle(payload: Buffer, stream: InboundStream | undefined): Buffer | undefined {
    const { kind, body } = lifelineMessages.decode(payload);
    if (kind === "challenge") return this.own.answer(body);
    if (kind !== "hold") throw malformed(`a lifeline's ${kind} message cannot stand alone`);
    if (stream) this.held.consider(body, stream);
    return undefined;
  }
}
