import { type Cancel, systemClock } from "../runtime/clock.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { backoffMs } from "../runtime/random.js";
import { Topic } from "../runtime/topic.js";
import { waitFor } from "../runtime/wait.js";
import type { Call, Calls } from "./engine/calls.js";
import type { Channel, Launch } from "./launch.js";
import {
  type FromEngine,
  fromErrorData,
  LOG_ID,
  type LogLine,
  type Notice,
  SAFE_TO_REPLAY,
  type Setup,
  type Started,
} from "./protocol.js";

const FIRST_RESTART_MS = 50;
const MAX_RESTART_MS = 5_000;
/** After a worker has lived this long, the wait before a restart is short again. */
const STABLE_MS = 60_000;

type CallName = keyof Calls;
type ArgsOf<Name extends CallName> = Parameters<Calls[Name]>[0];
type ItemOf<Name extends CallName> = Calls[Name] extends (args: never, call: Call<infer Item>) => unknown
  ? Item
  : never;

interface Pending {
  name: CallName;
  args: unknown;
  sends: number;
  resolve(value: unknown): void;
  reject(error: TsagentError): void;
  onItem?(item: unknown): void;
}

/** The application's way to the engine. When the worker dies it starts another, and carries the open calls over. */
export class EngineLink {
  readonly notices = new Topic<Notice>();
  readonly logLines = new Topic<LogLine>();
  /** The worker died, or its successor could not start. */
  readonly failures = new Topic<TsagentError>();
  readonly closed: Promise<void>;
  readonly #launch: Launch;
  readonly #setup: () => Setup;
  readonly #pending = new Map<number, Pending>();
  #lastId = LOG_ID;
  /** Set while an engine is ready for calls. */
  #channel: Channel | undefined;
  #crashes = 0;
  #cancelRestart: Cancel | undefined;
  #isClosed = false;
  #announceClosed!: () => void;

  constructor(launch: Launch, setup: () => Setup) {
    this.#launch = launch;
    this.#setup = setup;
    this.closed = new Promise((resolve) => (this.#announceClosed = resolve));
  }

  /** Starts an engine. If that fails, nothing of it is left. */
  start(): Promise<Started> {
    return new Promise((resolve, reject) => {
      const launchedAt = systemClock.now();
      let hasStopped = false;
      const channel = this.#launchWith({
        message: (message) => {
          if (message.type === "started") {
            this.#adopt(channel);
            resolve(message.started);
          } else if (message.type === "stopped") {
            hasStopped = true;
            void channel
              .close()
              .then(() => (message.error ? reject(fromErrorData(message.error)) : this.close()));
          } else this.#receive(channel, message);
        },
        died: (reason) => {
          if (hasStopped) return;
          const error = new TsagentError("WORKER_FAILED", `the agent's worker thread died: ${reason}`);
          if (this.#channel !== channel) return reject(error);
          if (systemClock.now() - launchedAt > STABLE_MS) this.#crashes = 0;
          this.#recover(error, isReplayed);
        },
      });
      channel.send({ type: "start", setup: this.#setup() });
    });
  }

  call<Name extends CallName>(
    name: Name,
    args: ArgsOf<Name>,
    signal?: AbortSignal,
  ): Promise<Awaited<ReturnType<Calls[Name]>>> {
    return waitFor((resolve, reject) => this.#open({ name, args, sends: 0, resolve, reject }), signal);
  }

  /** `ended` hears why the engine ended the feed. Cancelling does not call it. */
  feed<Name extends CallName>(
    name: Name,
    args: ArgsOf<Name>,
    onItem: (item: ItemOf<Name>) => void,
    ended: (error: TsagentError) => void,
  ): Cancel {
    return this.#open({ name, args, sends: 0, resolve: () => {}, reject: ended, onItem });
  }

  /** Fails every open call and stops restarting. Call it only when no engine is running. */
  close(): void {
    this.#isClosed = true;
    this.#channel = undefined;
    this.#cancelRestart?.();
    this.#rejectPending(closed(), () => false);
    this.#announceClosed();
  }

  #launchWith(events: Parameters<Launch>[0]): Channel {
    try {
      return this.#launch(events);
    } catch (cause) {
      throw new TsagentError("WORKER_FAILED", `the agent cannot be launched: ${messageOf(cause)}`, { cause });
    }
  }

  #open(pending: Pending): Cancel {
    if (this.#isClosed) throw closed();
    const id = ++this.#lastId;
    this.#pending.set(id, pending);
    this.#send(id, pending);
    return () => {
      if (this.#pending.delete(id)) this.#channel?.send({ type: "cancel", id });
    };
  }

  #send(id: number, pending: Pending): void {
    if (!this.#channel) return;
    pending.sends++;
    this.#channel.send({ type: "call", id, name: pending.name, args: pending.args });
  }

  #adopt(channel: Channel): void {
    this.#channel = channel;
    for (const [id, pending] of this.#pending) this.#send(id, pending);
  }

  #receive(channel: Channel, message: FromEngine & { type: "notice" | "items" | "result" }): void {
    if (message.type === "notice") return this.notices.emit(message.notice);
    const { id } = message;
    if (message.type === "items") {
      channel.send({ type: "ack", id });
      for (const item of message.items) {
        if (id === LOG_ID) this.logLines.emit(item as LogLine);
        else this.#pending.get(id)?.onItem?.(item);
      }
      return;
    }
    const pending = this.#pending.get(id);
    this.#pending.delete(id);
    if (message.error) pending?.reject(fromErrorData(message.error));
    else pending?.resolve(message.value);
  }

  #recover(error: TsagentError, isKept: (pending: Pending) => boolean): void {
    this.#channel = undefined;
    this.#rejectPending(error, isKept);
    this.failures.emit(error);
    const restart = (): void =>
      void this.start().catch((cause: unknown) => {
        const message = `the agent cannot restart yet: ${messageOf(cause)}`;
        // Calls do not pile up behind a restart that keeps failing. Feeds wait for it.
        this.#recover(new TsagentError("WORKER_FAILED", message, { cause }), ({ onItem }) => !!onItem);
      });
    this.#crashes++;
    const delayMs = backoffMs(Math.random, this.#crashes, FIRST_RESTART_MS, MAX_RESTART_MS);
    this.#cancelRestart = systemClock.after(delayMs, restart);
  }

  #rejectPending(error: TsagentError, isKept: (pending: Pending) => boolean): void {
    for (const [id, pending] of [...this.#pending]) {
      if (!isKept(pending) && this.#pending.delete(id)) pending.reject(error);
    }
  }
}

/** A call that two workers have died with may be what kills them. A feed is open all the time, so it is not blamed. */
function isReplayed({ name, sends, onItem }: Pending): boolean {
  return SAFE_TO_REPLAY.includes(name) && (sends < 2 || onItem !== undefined);
}

function closed(): TsagentError {
  return new TsagentError("CLOSED", "the agent has stopped");
}
