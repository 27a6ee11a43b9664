import type { Agent } from "../../agent/agent.js";
import { writeKv } from "../../catalog/kv.js";
import { sessionDefaults } from "../../catalog/sessions.js";
import { formatDuration, toNanoseconds } from "../../codec/duration.js";
import { isRefusal, means } from "../../rpc/server-errors.js";
import type { KvEntry } from "../../rpc/types.js";
import type { Cancel } from "../../runtime/clock.js";
import { hasCode, TsagentError } from "../../runtime/errors.js";
import { backoffMs } from "../../runtime/random.js";
import { sleep, waitFor } from "../../runtime/wait.js";
import type { JoinGate } from "./join-gate.js";
import { keyQuery } from "./queries.js";

/** How Consul's own clients mark a key as a lock. */
const LOCK_FLAGS = 3304740253564472344n;
const RETRY_MS = 1_000;
const FIRST_RETRY_MS = 10;

export interface LockRequest {
  key: string;
  value: Uint8Array;
  ttlMs: number;
  token?: string;
  /** The lock is already held, through a worker that has died. */
  resume?: LockGrant;
}

export interface LockGrant {
  key: string;
  session: string;
  fence: number;
  /** When the lock must be given up unless the session is renewed. Threads share the monotonic clock. */
  expiresAt: number;
  token?: string;
}

const lost = (why: string): TsagentError => new TsagentError("LOCK_LOST", `the lock is lost: ${why}`);

const mayPass = (error: unknown): boolean =>
  hasCode(error, "NO_SERVERS", "NO_LEADER", "RATE_LIMITED", "CONNECTION_FAILED", "TIMEOUT", "LOCK_LOST") ||
  means(error, "node cannot hold a session yet", "session has ended", "forwarding failed");

/**
 * Waits for the lock, and holds it until `signal` fires. It tells `granted` then, and again after each renewal.
 * Rejects with LOCK_LOST if it is lost.
 */
export async function holdLock(
  agent: Agent,
  gate: JoinGate,
  request: LockRequest,
  signal: AbortSignal,
  granted: (grant: LockGrant) => void,
): Promise<void> {
  const { clock, random } = agent.context;
  for (let failures = 1; ; failures++) {
    await gate.joined(signal);
    const attempt = new LockSession(agent, request, signal);
    try {
      return await attempt.run(granted);
    } catch (error) {
      if (attempt.wasGranted || !mayPass(error)) throw error;
      await sleep(clock, backoffMs(random, failures, FIRST_RETRY_MS, RETRY_MS), signal);
    }
  }
}

/** Unlocks first, because ending the session of a held lock would keep others out for the lock delay. */
export async function releaseLock(
  agent: Agent,
  { key, session, token }: Pick<LockGrant, "key" | "session" | "token">,
): Promise<void> {
  await writeKv(agent.servers.unlimited, {
    Op: "unlock",
    DirEnt: { Key: key, Session: session, Flags: LOCK_FLAGS },
    Token: token,
  });
  await endSession(agent, session, token);
}

/** A session that we cannot end runs out by itself. */
async function endSession({ servers }: Agent, ID: string, Token: string | undefined): Promise<void> {
  await servers.unlimited.call("Session.Apply", { Op: "destroy", Session: { ID }, Token }).catch(() => {});
}

/**
 * The life of one session. The servers keep others out for a TTL after they end it, and they end it only after its
 * last renewal. So giving the lock up one TTL after that renewal was sent always comes before the next holder.
 */
class LockSession {
  wasGranted = false;
  readonly #agent: Agent;
  readonly #request: LockRequest;
  readonly #cancelled: AbortSignal;
  readonly #ending = new AbortController();
  #session = "";
  #expiresAt = 0;
  #announce: (() => void) | undefined;
  #cancelDeadline: Cancel | undefined;

  constructor(agent: Agent, request: LockRequest, cancelled: AbortSignal) {
    this.#agent = agent;
    this.#request = request;
    this.#cancelled = cancelled;
  }

  async run(granted: (grant: LockGrant) => void): Promise<void> {
    const { key, token, resume } = this.#request;
    const cancel = (): void => this.#ending.abort(this.#cancelled.reason);
    this.#cancelled.addEventListener("abort", cancel);
    try {
      if (resume) this.#takeOver(resume);
      else await this.#createSession();
      this.#keepRenewing().catch((error: unknown) => this.#ending.abort(error));
      const fence = resume?.fence ?? Number((await this.#acquire()).ModifyIndex);
      this.wasGranted = true;
      this.#announce = () =>
        granted({ key, token, session: this.#session, fence, expiresAt: this.#expiresAt });
      if (!resume) this.#announce();
      await this.#untilKey((entry, index) => index >= fence && entry?.Session !== this.#session);
      throw lost("its session has ended, or its key was released or deleted");
    } finally {
      this.#cancelled.removeEventListener("abort", cancel);
      this.#cancelDeadline?.();
      this.#ending.abort();
      this.#cleanUp();
    }
  }

  /** After a loss the application may still be at work, so only a lock that it never had, or gave up, is unlocked. */
  #cleanUp(): void {
    const { key, token } = this.#request;
    const session = this.#session;
    if (!session) return;
    if (this.wasGranted && !this.#cancelled.aborted) void endSession(this.#agent, session, token);
    else
      releaseLock(this.#agent, { key, token, session }).catch(() => endSession(this.#agent, session, token));
  }

  #takeOver({ session, expiresAt }: LockGrant): void {
    this.#session = session;
    this.#confirm(expiresAt - this.#request.ttlMs);
  }

  async #createSession(): Promise<void> {
    const { servers, identity, context } = this.#agent;
    const { ttlMs, token } = this.#request;
    const times = { TTL: formatDuration(ttlMs), LockDelay: toNanoseconds(ttlMs) };
    const Session = { ...sessionDefaults(identity.node), Name: "tsagent lock", ...times };
    const sentAt = context.clock.now();
    this.#session = await servers.call("Session.Apply", { Op: "create", Session, Token: token });
    this.#confirm(sentAt);
  }

  async #keepRenewing(): Promise<never> {
    const { servers, context } = this.#agent;
    const { ttlMs, token, resume } = this.#request;
    const { signal } = this.#ending;
    for (let pauseMs = resume ? 0 : ttlMs / 5; ;) {
      await sleep(context.clock, pauseMs, signal);
      const sentAt = context.clock.now();
      const reply = await servers.unlimited
        .call("Session.Renew", { SessionID: this.#session, Token: token }, { signal })
        .catch(() => undefined);
      if (reply && !reply.Sessions?.length) throw lost("its session has ended");
      if (reply) this.#confirm(sentAt);
      pauseMs = reply ? ttlMs / 5 : RETRY_MS;
    }
  }

  #confirm(sentAt: number): void {
    const { clock } = this.#agent.context;
    const { ttlMs } = this.#request;
    const expire = (): void =>
      this.#ending.abort(lost(`no server has confirmed it for ${formatDuration(ttlMs)}`));
    this.#cancelDeadline?.();
    if (this.#ending.signal.aborted) return;
    this.#expiresAt = sentAt + ttlMs;
    this.#cancelDeadline = clock.after(this.#expiresAt - clock.now(), expire);
    this.#announce?.();
  }

  async #acquire(): Promise<KvEntry> {
    const { servers, context } = this.#agent;
    const { key, value, token } = this.#request;
    const { signal } = this.#ending;
    const { method, args } = keyQuery({ kind: "key", name: key, token });
    for (;;) {
      const { Entries, Index } = await servers.call(method, args, { signal });
      const entry = Entries?.[0];
      if (entry?.Session === this.#session) return entry;
      if (entry && entry.Flags !== LOCK_FLAGS) {
        throw new TsagentError(
          "INVALID_ARGUMENT",
          `the key ${JSON.stringify(key)} holds data that a lock would overwrite`,
        );
      }
      if (entry?.Session) {
        await this.#untilKey((later, index) => index >= Index && !later?.Session);
        continue;
      }
      const DirEnt = { Key: key, Value: value, Flags: LOCK_FLAGS, Session: this.#session };
      // Nothing announces the end of a lock delay.
      if (!(await writeKv(servers, { Op: "lock", DirEnt, Token: token })))
        await sleep(context.clock, RETRY_MS, signal);
    }
  }

  /** Waits until `holds`, which gets the index too: the watch is shared, and may begin behind what we have read. */
  #untilKey(holds: (entry: KvEntry | undefined, index: number | bigint) => boolean): Promise<void> {
    const { key, token } = this.#request;
    const query = keyQuery({ kind: "key", name: key, token });
    let highestIndex: number | bigint = 0;
    return waitFor(
      (resolve, reject) =>
        this.#agent.watches.watch(query, ({ reply, error }) => {
          // The default token may be replaced in a moment. Until then, the session's deadline guards the lock.
          if (isRefusal(error) && !(token === undefined && error.code === "TOKEN_NOT_FOUND")) reject(error);
          if (!reply) return;
          // An index falls only when a snapshot is restored, and that state is newer than any that we have read.
          highestIndex = reply.Index < highestIndex ? Infinity : reply.Index;
          if (holds(reply.Entries?.[0], highestIndex)) resolve();
        }),
      this.#ending.signal,
    );
  }
}
