import type { Tokens } from "../../acl/tokens.js";
import type { Context } from "../../runtime/context.js";
import { TsagentError } from "../../runtime/errors.js";
import { Topic } from "../../runtime/topic.js";
import type { Upstream } from "../upstream.js";
import { TokenAudit } from "./token-audit.js";

const KINDS = ["default", "agent", "registration", "dns"] as const;

/** Notices that one of the agent's own tokens is dead, before a write that matters is refused for it. */
export class OwnTokens {
  readonly changed = new Topic();
  readonly #context: Context;
  readonly #upstream: Upstream;
  readonly #tokens: Tokens;
  readonly #audits = new Map<string, TokenAudit>();
  #isClosed = false;

  constructor(context: Context, upstream: Upstream, tokens: Tokens) {
    this.#context = context;
    this.#upstream = upstream;
    this.#tokens = tokens;
    tokens.changed.on(() => this.#update());
    upstream.listChanged.on(() => this.#update());
  }

  get problem(): TsagentError | undefined {
    const kind = KINDS.find((kind) => this.isDead(this.#tokens.get(kind)));
    const text = `the servers do not know the ${kind} token: it was deleted, has expired or is mistyped`;
    return kind && new TsagentError("TOKEN_NOT_FOUND", text);
  }

  isDead(secret: string): boolean {
    return this.#audits.get(secret)?.isDead === true;
  }

  /** For when a server has just refused this token. */
  check(secret: string): void {
    const audit = this.#audits.get(secret);
    if (!audit?.isDead) void audit?.rounds.now();
  }

  close(): void {
    this.#isClosed = true;
    this.#update();
  }

  #update(): void {
    const canAsk = !this.#isClosed && this.#upstream.list().length > 0;
    const secrets = canAsk ? KINDS.map((kind) => this.#tokens.get(kind)).filter(Boolean) : [];
    for (const [secret, audit] of this.#audits) if (!secrets.includes(secret)) audit.rounds.stop();
    for (const secret of secrets) if (!this.#audits.has(secret)) this.#audit(secret);
    this.changed.emit();
  }

  #audit(secret: string): void {
    const changed = (): void => {
      const { problem } = this;
      if (problem && audit.isDead) this.#context.log.error({ reason: problem.message }, "a token is dead");
      this.changed.emit();
    };
    const stopped = (): void => void this.#audits.delete(secret);
    const audit = new TokenAudit(this.#context, this.#upstream, secret, { depth: "life", changed, stopped });
    this.#audits.set(secret, audit);
    audit.rounds.use();
    void audit.rounds.first?.then(changed);
  }
}
