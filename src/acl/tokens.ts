import { TsagentError } from "../runtime/errors.js";
import { SerialQueue } from "../runtime/serial-queue.js";
import { Topic } from "../runtime/topic.js";

export type TokenKind = "default" | "agent" | "registration" | "recovery" | "dns";
export type TokenSet = Partial<Record<TokenKind, string>>;

const MAX_TOKEN_LENGTH = 4096;

/** The agent's ACL tokens, and which of them each request carries. An empty token is the anonymous one. */
export class Tokens {
  readonly changed = new Topic<"renewed" | void>();
  /** A login has replaced its own token. The new one stands for the same identity. It comes before `changed`. */
  readonly renewed = new Topic<{ from: string; to: string }>();
  readonly #save: ((overrides: TokenSet) => Promise<void>) | undefined;
  #configured: TokenSet;
  #overrides: TokenSet;
  /** What a login and auto_config have got from the servers. */
  readonly #granted: TokenSet = {};
  readonly #sets = new SerialQueue();

  constructor(
    configured: TokenSet = {},
    overrides: TokenSet = {},
    save?: (overrides: TokenSet) => Promise<void>,
  ) {
    this.#configured = configured;
    this.#overrides = overrides;
    this.#save = save;
  }

  get(kind: TokenKind): string {
    // A login replaces the configured token. As in Consul, auto_config only fills a gap.
    const [granted, configured] = [this.#granted[kind], this.#configured[kind]];
    return (
      this.#overrides[kind] ?? (kind === "default" ? granted || configured : configured || granted) ?? ""
    );
  }

  grant(kind: "default" | "agent", token: string): void {
    const from = this.#granted[kind];
    this.#granted[kind] = token;
    if (!from || kind !== "default") return this.changed.emit();
    this.renewed.emit({ from, to: token });
    this.changed.emit("renewed");
  }

  /** For `agent/token/*`. It wins over the configured token, and is stored first if tokens persist. */
  async set(kind: TokenKind, token: string): Promise<void> {
    if (typeof token !== "string" || token.length > MAX_TOKEN_LENGTH) {
      throw new TsagentError(
        "INVALID_ARGUMENT",
        `a token is a string of at most ${MAX_TOKEN_LENGTH} characters`,
      );
    }
    await this.#sets.run(async () => {
      const overrides = { ...this.#overrides, [kind]: token };
      await this.#save?.(overrides);
      this.#overrides = overrides;
      this.changed.emit();
    });
  }

  /** As in Consul, a reload drops the tokens that were set at run time unless they persist. */
  reconfigure(configured: TokenSet = {}): void {
    this.#configured = configured;
    if (!this.#save) this.#overrides = {};
    this.changed.emit();
  }

  /** For a token whose file has changed. One that was set at run time still wins. */
  replaceConfigured(kind: TokenKind, token: string): void {
    this.#configured = { ...this.#configured, [kind]: token };
    this.changed.emit();
  }

  /** For the node's entry, its coordinate, anti-entropy's reads and removals. */
  forAgent(): string {
    return this.get("agent") || this.get("default");
  }

  /** Never the agent token. The registration token is not lent to callers of the HTTP API. */
  forRegistration(own: string | undefined, source: "config" | "api" | "library"): string {
    return own || (source === "api" ? "" : this.get("registration")) || this.get("default");
  }
}
