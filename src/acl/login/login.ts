import type { RpcClient } from "../../rpc/client.js";
import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { hasCode, messageOf, TsagentError } from "../../runtime/errors.js";
import { Topic } from "../../runtime/topic.js";
import { settlesWithin, sleep, waitFor } from "../../runtime/wait.js";
import { Replacements, Setbacks } from "../setbacks.js";
import type { Tokens } from "../tokens.js";
import type { AuthMethod } from "./auth-method.js";

/** A token is renewed between these shares of its life, which leaves time for several tries. */
const RENEW_FROM = 0.6;
const RENEW_BY = 0.75;
const MIN_RENEWAL_MS = 5_000;
const FIRST_REPLACEMENT_GAP_MS = 2_000;
const MAX_REPLACEMENT_GAP_MS = 60_000;
/** How long a replaced token stays good for work that was planned with it, and has yet to be sent. */
export const RETIREMENT_MS = 5_000;
const REPLICATION_MS = 3_000;
const REPLICATION_POLL_MS = 25;
/** Logging out must not hold up a stop while no server answers. */
const FAREWELL_MS = 1_000;

/** Plain data, from which a new worker carries on. The threads of a process share the monotonic clock. */
export interface LoginState {
  current?: { secret: string; renewAt: number; expiresAt: number };
  /** Replaced, and not logged out yet. */
  retired: string[];
}

export interface LoginParts {
  method: Pick<AuthMethod, "isInReach" | "logIn" | "logOut"> & { jwt: Pick<AuthMethod["jwt"], "onChange"> };
  tokens: Tokens;
  rpc: Pick<RpcClient, "serversChanged">;
  /** Whether each server that we read from knows the token. A follower refuses one that it has yet to receive. */
  isReplicated(secret: string): Promise<boolean>;
  isInUse(secret: string): boolean;
  poolSize(): number;
}

/** Keeps the default token alive: logs in, renews it before it expires, and logs out what it no longer needs. */
export class Login {
  /** `state` or `problem` may differ. */
  readonly changed = new Topic();
  readonly setbacks: Setbacks;
  readonly #context: Context;
  readonly #parts: LoginParts;
  readonly #replacements: Replacements;
  readonly #stopping = new AbortController();
  /** Later than the above, so that the token of a login in flight is still logged out. */
  readonly #closed = new AbortController();
  readonly #retired = new Set<string>();
  readonly #cancels: Cancel[] = [];
  #current: LoginState["current"];
  #isDead = false;
  #cancelExpiry: Cancel | undefined;
  #running: Promise<void> | undefined;

  constructor(context: Context, parts: LoginParts) {
    this.#context = context;
    this.#parts = parts;
    this.setbacks = new Setbacks(context, parts.poolSize);
    this.#replacements = new Replacements(context, FIRST_REPLACEMENT_GAP_MS, MAX_REPLACEMENT_GAP_MS);
  }

  get state(): LoginState {
    return { current: this.#current, retired: [...this.#retired] };
  }

  get hasLiveToken(): boolean {
    return !this.#isDead && this.#context.clock.now() < (this.#current?.expiresAt ?? -Infinity);
  }

  /** Why we have no live token, once a login has failed. */
  get problem(): TsagentError | undefined {
    return this.hasLiveToken ? undefined : this.setbacks.last;
  }

  start(carried?: LoginState): void {
    const { method, rpc } = this.#parts;
    this.#cancels.push(
      method.jwt.onChange(() => this.setbacks.jwtChanged()),
      rpc.serversChanged.on(() => this.setbacks.serversChanged()),
    );
    if (carried?.current) this.#adopt(carried.current);
    for (const secret of carried?.retired ?? []) this.#retire(secret);
    this.#running = this.#run().catch(() => {}); // Only a stop ends it.
  }

  /** The leader does not know the token that we hold. */
  noteDeath(): void {
    if (this.#isDead) return;
    this.#isDead = true;
    this.changed.emit();
  }

  /** Waits for the first login. Once one has failed, it throws the reason at once, as an outage. */
  async firstToken(signal?: AbortSignal): Promise<void> {
    const isOver = (): boolean =>
      Boolean(this.#current ?? this.setbacks.last) || this.#stopping.signal.aborted;
    if (!isOver()) await waitFor((resolve) => this.changed.on(() => isOver() && resolve()), signal);
    if (this.#current) return;
    this.#stopping.signal.throwIfAborted();
    throw new TsagentError("NO_SERVERS", this.setbacks.last!.message);
  }

  /**
   * Throws if this is our token and an outage has outlasted it. Servers that come back would refuse it, and watches
   * would then drop answers which the next token is about to confirm.
   */
  assertNotOutlasted(secret: string): void {
    const { last, wasRefused } = this.setbacks;
    if (secret !== this.#current?.secret || this.hasLiveToken || this.#isDead || wasRefused) return;
    throw new TsagentError(
      "NO_SERVERS",
      last?.message ?? "our token has expired, and no server has renewed it yet",
    );
  }

  /** Logs out. Never rejects. */
  async close(): Promise<void> {
    const reason = new TsagentError("CLOSED", "the agent has stopped");
    this.#stopping.abort(reason);
    for (const cancel of this.#cancels) cancel();
    this.changed.emit();
    const logOutAll = (): Promise<unknown> => {
      if (this.#current) this.#retired.add(this.#current.secret);
      return Promise.all([...this.#retired].map((secret) => this.#logOut(secret)));
    };
    const farewell = Promise.all([logOutAll(), this.#running]).then(() => {
      if (this.#retired.size > 0) return logOutAll();
    });
    if (!(await settlesWithin(this.#context.clock, FAREWELL_MS, farewell)))
      this.#context.log.warn({}, "no server answered the logout, so the token lives until it expires");
    this.#closed.abort(reason);
    this.#cancelExpiry?.();
    this.#current = undefined;
    this.changed.emit();
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopping;
    for (;;) {
      await this.#untilDue(signal);
      try {
        await this.#logIn();
      } catch (error) {
        signal.throwIfAborted();
        this.#context.counters.add("acl_login_failures");
        this.setbacks.note("cannot log in", error);
        this.changed.emit();
        await this.setbacks.backOff(signal);
      }
    }
  }

  async #untilDue(signal: AbortSignal): Promise<void> {
    const { clock } = this.#context;
    const { method, rpc } = this.#parts;
    const leftMs = (this.#current?.renewAt ?? 0) - clock.now();
    if (this.#current && leftMs > 0 && !this.#isDead) {
      await waitFor((resolve) => {
        const cancels = [clock.after(leftMs, resolve), this.changed.on(() => this.#isDead && resolve())];
        return () => cancels.forEach((cancel) => cancel());
      }, signal);
    }
    // A restored snapshot, or a deleted auth method, ends the tokens of a whole pool at once.
    if (this.#isDead && !this.setbacks.last)
      await sleep(clock, Math.max(this.#replacements.waitMs, this.setbacks.spreadMs()), signal);
    while (!method.isInReach) {
      await waitFor((resolve) => rpc.serversChanged.on(resolve), signal);
      if (this.#current && method.isInReach) await sleep(clock, this.setbacks.spreadMs(), signal);
    }
    signal.throwIfAborted();
  }

  async #logIn(): Promise<void> {
    const { clock, random, log, counters } = this.#context;
    const { signal } = this.#stopping;
    const sentAt = clock.now();
    const { secret, lifeMs } = await this.#parts.method.logIn(this.#closed.signal);
    counters.add("acl_logins");
    // Until it is adopted, a stop or a new worker must log it out.
    this.#retired.add(secret);
    this.changed.emit();
    const giveUpAt = clock.now() + REPLICATION_MS;
    signal.throwIfAborted();
    while (!(await this.#parts.isReplicated(secret)) && clock.now() < giveUpAt)
      await sleep(clock, REPLICATION_POLL_MS, signal);
    signal.throwIfAborted();

    const replaced = this.#current;
    const renewInMs = Math.max(MIN_RENEWAL_MS, lifeMs * (RENEW_FROM + (RENEW_BY - RENEW_FROM) * random()));
    if (this.#isDead) this.#replacements.note();
    this.#retired.delete(secret);
    if (replaced) this.#retire(replaced.secret);
    this.setbacks.clear();
    const expires = lifeMs < Infinity ? new Date(clock.wallNow() + lifeMs).toISOString() : "never";
    log.info({ expires }, replaced ? "logged in again" : "logged in");
    this.#adopt({ secret, renewAt: sentAt + renewInMs, expiresAt: sentAt + lifeMs });
  }

  #adopt(current: NonNullable<LoginState["current"]>): void {
    const { clock } = this.#context;
    this.#current = current;
    this.#isDead = false;
    this.#cancelExpiry?.();
    this.#cancelExpiry = clock.after(current.expiresAt - clock.now(), () => this.changed.emit());
    this.#parts.tokens.grant("default", current.secret);
    this.changed.emit();
  }

  #retire(secret: string): void {
    const logOutWhenUnused = async (): Promise<void> => {
      do await sleep(this.#context.clock, RETIREMENT_MS, this.#stopping.signal);
      while (this.#parts.isInUse(secret));
      await this.#logOut(secret);
    };
    this.#retired.add(secret);
    logOutWhenUnused().catch(() => {}); // A stop logs it out at once.
  }

  /** Tried once, because a token that is renewed also expires. */
  async #logOut(secret: string): Promise<void> {
    try {
      await this.#parts.method.logOut(secret, this.#closed.signal);
    } catch (error) {
      if (!hasCode(error, "CLOSED")) this.#context.log.warn({ reason: messageOf(error) }, "cannot log out");
    }
    this.#retired.delete(secret);
    this.changed.emit();
  }
}
