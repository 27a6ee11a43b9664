import { isIP } from "node:net";
import type { AddressLookup } from "../../cloud/lookup.js";
import type { Gossip } from "../../gossip/gossip.js";
import { listsMember } from "../../gossip/join/standing.js";
import type { PoolState } from "../../gossip/wire/stream.js";
import { canonicalIp, type Endpoint, formatEndpoint } from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { errnoOf, hasCode, messageOf, TsagentError } from "../../runtime/errors.js";
import { shuffle } from "../../runtime/random.js";
import { resolveHost } from "../../runtime/resolver.js";
import { phrase, setting, SettingError } from "../../runtime/setting-error.js";
import { settlesWithin, sleep } from "../../runtime/wait.js";

/** The IPs of a DNS name. */
export type Resolver = (name: string, signal: AbortSignal) => Promise<string[]>;

type Peeker = Pick<Gossip, "peek" | "keyring">;

/** `host` may be a DNS name. With `name`, only that member will do. */
export interface JoinTarget extends Endpoint {
  readonly name?: string;
}

/** An entry of `retry_join`, or a member. */
export type Dialable = JoinTarget | AddressLookup;

export interface Answer {
  readonly peer: Endpoint;
  readonly state: PoolState;
  /** The key that the peer accepted, if not our primary. */
  readonly key?: Buffer;
}

/** The time that each address gets to accept a connection before the next is tried. */
const STAGGER_MS = 50;
/**
 * A large pool takes a while to encode, and should be asked only once. So for this long from the first connection,
 * no other is begun while one is open. It is what a peer that accepts and keeps silent costs us.
 */
const PATIENCE_MS = 1_000;
const MAX_SPREAD_MS = 1_000;
const MAX_ADDRESSES_PER_NAME = 64;
const RESOLVE_TIMEOUT_MS = 10_000;

/** Finds a peer that answers, trying addresses side by side. */
export class Dialer {
  readonly #context: Context;
  readonly #gossip: Peeker;
  readonly #resolve: Resolver;
  readonly #lookups = new Set<{ abort(): void }>();

  constructor(context: Context, gossip: Peeker, resolve: Resolver = resolveHost) {
    this.#context = context;
    this.#gossip = gossip;
    this.#resolve = resolve;
  }

  /** A look-up in flight would keep the process alive. */
  abortLookups(): void {
    for (const lookup of this.#lookups) lookup.abort();
  }

  /**
   * Reads the state of each target, and hands it to `accept` until that returns true. Resolves with nothing then,
   * and otherwise with everything that went wrong.
   */
  dial(targets: readonly Dialable[], accept: (answer: Answer) => Promise<boolean>): Promise<unknown[]> {
    const { clock, random } = this.#context;
    const failures: unknown[] = [];
    const tried = new Set<string>();
    /** Exchanges that may yet make another address needless. They never reject. */
    const underWay = new Set<Promise<unknown>>();
    const waitBehind = (work: Promise<unknown>): void => {
      const ended: Promise<unknown> = Promise.allSettled([work]).then(() => underWay.delete(ended));
      underWay.add(ended);
    };
    let patientUntil: number | undefined;
    let done = false;

    return new Promise((resolve) => {
      const sideBySide = <T>(items: readonly T[], run: (item: T) => Promise<void>): Promise<unknown> => {
        const staggerMs = Math.min(STAGGER_MS, MAX_SPREAD_MS / items.length);
        const runInTurn = async (item: T, turn: number): Promise<void> => {
          for (;;) {
            // Twice, because timers run before sockets are read, and after a stall a connection may be open already.
            if (turn > 0) await sleep(clock, turn * staggerMs).then(() => sleep(clock, 0));
            if (done || underWay.size === 0) break;
            await Promise.all(underWay);
            if (done) break;
          }
          if (!done) await run(item).catch((error: unknown) => failures.push(error));
        };
        return Promise.all(items.map(runInTurn));
      };
      const tryPeer = async (peer: JoinTarget): Promise<void> => {
        if (tried.has(formatEndpoint(peer))) return;
        tried.add(formatEndpoint(peer));
        const connected = (): void => {
          patientUntil ??= clock.now() + PATIENCE_MS;
          if (clock.now() < patientUntil)
            waitBehind(settlesWithin(clock, patientUntil - clock.now(), peeking));
        };
        const peeking = this.#peek(peer, connected);
        const answer = await peeking;
        if (done) return;
        const accepting = accept(answer).then((isEnough) => (done ||= isEnough));
        waitBehind(accepting);
        if (await accepting) resolve([]);
      };
      void sideBySide(targets, async (target) => {
        const peers = shuffle(random, await this.#peersOf(target)).slice(0, MAX_ADDRESSES_PER_NAME);
        await sideBySide(peers, ({ host, port, name }) => tryPeer({ host: canonicalIp(host), port, name }));
      }).then(() => resolve(failures));
    });
  }

  async #peersOf(target: Dialable): Promise<JoinTarget[]> {
    if (!("find" in target)) {
      const { host, port, name } = target;
      return (await this.#ipsOf(host)).map((ip) => ({ host: ip, port, name }));
    }
    this.#lookups.add(target);
    return [...(await target.find(this.#context.clock))];
  }

  async #ipsOf(host: string): Promise<string[]> {
    if (isIP(host)) return [host];
    const controller = new AbortController();
    this.#lookups.add(controller);
    try {
      const lookup = this.#resolve(host, controller.signal);
      if (!(await settlesWithin(this.#context.clock, RESOLVE_TIMEOUT_MS, lookup)))
        throw new Error("no answer");
      const ips = await lookup;
      if (ips.length === 0) throw new Error("it has no addresses");
      return [...ips];
    } catch (cause) {
      const why = errnoOf(cause) ?? messageOf(cause);
      throw new TsagentError("JOIN_FAILED", `cannot resolve ${JSON.stringify(host)}: ${why}`, { cause });
    } finally {
      this.#lookups.delete(controller);
      controller.abort();
    }
  }

  async #peek(peer: JoinTarget, connected: () => void): Promise<Answer> {
    const answer = await this.#peekWithAnyKey(peer, connected);
    const { name } = peer;
    if (name === undefined || listsMember(answer.state, name, peer)) return answer;
    throw new TsagentError("JOIN_FAILED", `${formatEndpoint(peer)} is no longer ${JSON.stringify(name)}`);
  }

  /** The pool may have moved on to another of our keys while we were away. */
  async #peekWithAnyKey(peer: Endpoint, connected: () => void): Promise<Answer> {
    const spareKeys = this.#gossip.keyring?.keys.slice(1) ?? [];
    for (let key: Buffer | undefined; ; key = spareKeys.shift()) {
      try {
        return { peer, key, state: await this.#gossip.peek(peer, { key, connected }) };
      } catch (error) {
        if (!hasCode(error, "KEY_MISMATCH") || spareKeys.length === 0) throw withAdvice(error, peer);
      }
    }
  }
}

/** The `cause` of a key mismatch says the same without the advice. */
function withAdvice(error: unknown, peer: Endpoint): unknown {
  if (!hasCode(error, "KEY_MISMATCH", "MALFORMED", "LIMIT_EXCEEDED")) return error;
  const what = `cannot join ${formatEndpoint(peer)}: ${error.message}`;
  if (error.code === "KEY_MISMATCH")
    return new SettingError(error.code, phrase`${what}; check ${setting("encrypt")}`, {
      cause: new TsagentError(error.code, what),
    });
  return new TsagentError("JOIN_FAILED", `${what}; is that the gossip port (8301 by default)?`);
}

const MAX_REASONS = 3;

/** One error for many. A peer's refusal is preferred, because it says more than failures to connect do. */
export function explainFailures(failures: readonly unknown[]): TsagentError {
  const refusal = failures.find((error) =>
    hasCode(error, "NAME_CONFLICT", "JOIN_REFUSED", "KEY_MISMATCH", "CLOSED"),
  );
  if (refusal) return refusal;
  // Sorted, so that the same trouble reads the same each time and is logged once.
  const reasons = [...new Set(failures.map(messageOf))].sort();
  const more = reasons.length > MAX_REASONS ? `; and ${reasons.length - MAX_REASONS} more` : "";
  return new TsagentError("JOIN_FAILED", reasons.slice(0, MAX_REASONS).join("; ") + more);
}
