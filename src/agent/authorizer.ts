import type { Tokens } from "../acl/tokens.js";
import type { Caller } from "../rpc/caller.js";
import { isRefusal } from "../rpc/server-errors.js";
import type { AclQuestion } from "../rpc/types.js";
import type { Context } from "../runtime/context.js";
import { hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import { LruMap } from "../runtime/lru-map.js";
import { settlesWithin } from "../runtime/wait.js";
import type { AclOptions } from "./options.js";

export type { AclQuestion };

export const MAX_CACHED_TOKENS = 1024;
const MAX_CACHED_ANSWERS = 32_768;
/** A longer token or name is asked about each time, so that callers cannot fill the cache with bulk. */
const MAX_CACHED_LENGTH = 512;
const DEFAULT_TTL_MS = 30_000;
/** How long a caller with an expired answer waits for a fresh one, and how long a failure spares the next caller. */
const PATIENCE_MS = 1_000;

interface Answer {
  allow: boolean;
  freshUntil: number;
}

type Answers = LruMap<string, Answer>;

const keyOf = ({ Resource, Access, Segment }: AclQuestion): string => `${Resource} ${Access} ${Segment}`;

/** Decides who may use our own routes by asking the servers, which spares us evaluating Consul's rule language. */
export class Authorizer {
  readonly #context: Context;
  readonly #caller: Caller;
  readonly #tokens: Tokens;
  readonly #node: string;
  readonly #configured: AclOptions;
  #acl: AclOptions;
  /** By token. Only a token that the servers know gets in. */
  readonly #cache = new LruMap<string, Answers>(MAX_CACHED_TOKENS, (evicted) => {
    this.#answerCount -= evicted.size;
  });
  #answerCount = 0;
  #outageUntil = 0;

  constructor(
    context: Context,
    caller: Caller,
    tokens: Tokens,
    settings: { node: string; acl?: AclOptions },
  ) {
    this.#context = context;
    this.#caller = caller;
    this.#tokens = tokens;
    this.#node = settings.node;
    this.#acl = this.#configured = settings.acl ?? {};
    // A renewed token inherits the cached answers, or an outage would shut out callers who rely on the default token.
    tokens.renewed.on(({ from, to }) => {
      const answers = this.#cache.peek(from);
      this.#cache.delete(from);
      if (answers) this.#cache.set(to, answers);
    });
  }

  get enabled(): boolean {
    return this.#acl.enabled === true;
  }

  /** From auto_config. What is configured here wins, as in Consul. */
  useDefaults(defaults: AclOptions): void {
    this.#acl = { ...defaults, ...this.#configured };
  }

  /** One answer for each question. No token means the default one. Rejects with TOKEN_NOT_FOUND for an unknown one. */
  async allows(given: string | undefined, questions: readonly AclQuestion[]): Promise<boolean[]> {
    if (!this.enabled) return questions.map(() => true);
    const token = given || this.#tokens.get("default");
    if (this.#isRecovery(token)) return questions.map((question) => this.#recoveryAllows(question));

    const { clock } = this.#context;
    const { downPolicy = "extend-cache" } = this.#acl;
    const cached = questions.map((question) => this.#cache.peek(token)?.peek(keyOf(question)));
    const now = clock.now();
    if (cached.every((answer) => answer && now < answer.freshUntil))
      return cached.map((answer) => answer!.allow);

    const duringOutage = (): boolean[] =>
      cached.map((answer) =>
        answer && (downPolicy === "extend-cache" || now < answer.freshUntil)
          ? answer.allow
          : downPolicy === "allow",
      );
    // A heartbeat must not wait out an election when we already know its caller.
    const canDoWithout = downPolicy === "extend-cache" && cached.every(Boolean);
    if (canDoWithout && now < this.#outageUntil) return duringOutage();
    try {
      const asking = this.#ask(token, questions);
      if (!canDoWithout || (await settlesWithin(clock, PATIENCE_MS, asking))) return await asking;
    } catch (error) {
      // A server that answers is not down, and any caller can draw an error from it: with a reserved token, say.
      if (isRefusal(error) || (hasCode(error, "SERVER_ERROR") && !canDoWithout)) throw error;
      this.#context.log.debug({ reason: messageOf(error) }, "the servers cannot authorise a request");
    }
    this.#outageUntil = clock.now() + PATIENCE_MS;
    return duringOutage();
  }

  /** Rejects with PERMISSION_DENIED unless the token is allowed every one. */
  async demand(token: string | undefined, questions: readonly AclQuestion[]): Promise<void> {
    const denied = questions[(await this.allows(token, questions)).indexOf(false)];
    if (!denied) return;
    const { Resource, Access, Segment } = denied;
    const lacking = `'${Resource}:${Access}'${Segment && ` on ${JSON.stringify(Segment)}`}`;
    throw new TsagentError("PERMISSION_DENIED", `Permission denied: the token lacks permission ${lacking}`);
  }

  async #ask(token: string, questions: readonly AclQuestion[]): Promise<boolean[]> {
    const { clock, counters } = this.#context;
    counters.add("acl_lookups");
    const args = { Token: token, AllowStale: true, Requests: questions };
    const replies = await this.#caller.call("ACL.Authorize", args).catch((error: unknown) => {
      if (isRefusal(error)) this.#forget(token);
      throw error;
    });
    const allowed = questions.map((_, at) => replies?.[at]?.Allow === true);
    const freshUntil = clock.now() + (this.#acl.tokenTtlMs ?? DEFAULT_TTL_MS);
    if (token.length <= MAX_CACHED_LENGTH) this.#remember(token, questions, allowed, freshUntil);
    return allowed;
  }

  #remember(token: string, questions: readonly AclQuestion[], allowed: boolean[], freshUntil: number): void {
    // One token gets half at most, so that it cannot push out all the others.
    const answers = this.#cache.peek(token) ?? new LruMap<string, Answer>(MAX_CACHED_ANSWERS / 2);
    this.#forget(token);
    questions.forEach((question, at) => {
      const key = keyOf(question);
      if (key.length <= MAX_CACHED_LENGTH) answers.set(key, { allow: allowed[at]!, freshUntil });
    });
    this.#answerCount += answers.size;
    this.#cache.set(token, answers);
    while (this.#answerCount > MAX_CACHED_ANSWERS) this.#cache.evictOldest();
  }

  #forget(token: string): void {
    this.#answerCount -= this.#cache.peek(token)?.size ?? 0;
    this.#cache.delete(token);
  }

  #isRecovery(token: string): boolean {
    const recovery = this.#tokens.get("recovery");
    if (recovery === "") return false;
    const [given, wanted] = [Buffer.from(token), Buffer.from(recovery)];
    return (
      given.length === wanted.length && process.getBuiltinModule("node:crypto").timingSafeEqual(given, wanted)
    );
  }

  /** Checked here, because its purpose is to manage this agent while no server answers. */
  #recoveryAllows({ Resource, Segment, Access }: AclQuestion): boolean {
    return Resource === "agent" ? Segment === this.#node : Resource === "node" && Access === "read";
  }
}
