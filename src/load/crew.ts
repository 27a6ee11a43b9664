import { hostname } from "node:os";
import type { Agent } from "../agent/agent.js";
import { MAX_KV_VALUE_BYTES, writeKv } from "../catalog/kv.js";
import { sessionDefaults } from "../catalog/sessions.js";
import type { KvEntry } from "../rpc/types.js";
import type { Cancel } from "../runtime/clock.js";
import { hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import { SerialQueue } from "../runtime/serial-queue.js";
import { sleep } from "../runtime/wait.js";
import { NAME_PREFIX, type Plan } from "./plan.js";
import type { Report } from "./report.js";

const KEY_PREFIX = "tsagent-bench/";
const SEAT = "seat";
const DONE = "done";
/** The topic of the last message. A generator that goes after posting it has not died. */
export const REPORT = "report";
const WRITE_ATTEMPTS = 5;
const RETRY_MS = 1_000;
/** What one value may expand to. */
const MAX_MESSAGE_BYTES = 16 * MAX_KV_VALUE_BYTES;

type Generator = Report["generators"][number];

/** The generators of one run, and the messages that each has posted under a topic. */
export interface Crew {
  /** Ours, from 0. */
  readonly seat: number;
  /** By seat. A seat that nobody has taken yet is undefined. */
  readonly members: readonly (Generator | undefined)[];
  /** Why we are no longer part of the run. */
  readonly failure: TsagentError | undefined;
  post(topic: string, message: unknown): void;
  /** Those posted so far, by seat. */
  posted<Message>(topic: string): Message[];
  /** Whether every generator that has not died has posted one. */
  isComplete(topic: string): boolean;
  close(): Promise<void>;
}

export function loneCrew(name: string): Crew {
  const messages = new Map<string, unknown>();
  return {
    seat: 0,
    members: [{ name, host: hostname(), died: false }],
    failure: undefined,
    post: (topic, message) => void messages.set(topic, message),
    posted: <Message>(topic: string) => (messages.has(topic) ? [messages.get(topic) as Message] : []),
    isComplete: (topic) => messages.has(topic),
    close: async () => {},
  };
}

/**
 * Generators that meet in the cluster's KV. Each holds its keys as locks of a session on its observer, so the servers
 * delete them when it leaves or is found failed. A seat that empties before its holder is done is a death.
 */
export class KvCrew implements Crew {
  seat = -1;
  readonly members: (Generator | undefined)[];
  failure: TsagentError | undefined;
  readonly #agent: Agent;
  readonly #run: string;
  readonly #prefix: string;
  readonly #plan: string;
  /** By topic, then by seat. They are kept after their keys have gone. */
  readonly #messages = new Map<string, unknown[]>();
  readonly #sessions: (string | undefined)[] = [];
  readonly #writes = new SerialQueue();
  #session = "";
  #unwatch: Cancel | undefined;

  constructor(agent: Agent, run: string, plan: Plan) {
    this.#agent = agent;
    this.#run = NAME_PREFIX + run;
    this.#prefix = `${KEY_PREFIX}${run}/`;
    this.#plan = JSON.stringify(plan);
    this.members = Array.from({ length: plan.generators }, () => undefined);
  }

  /** Takes the first free seat. */
  async join(name: string): Promise<void> {
    const { servers, identity, watches } = this.#agent;
    const Session = { ...sessionDefaults(identity.node), Name: name, Behavior: "delete", LockDelay: 0 };
    this.#session = await servers.call("Session.Apply", { Op: "create", Session });
    const { Entries } = await servers.call("KVS.List", { Key: `${this.#prefix}${SEAT}/` });
    // Before we take a seat, so that those who are waiting are not disturbed.
    for (const { Session, Value } of Entries ?? []) if (Session && Value) this.#readIntroduction(Value);
    const introduction = { name, host: hostname(), plan: this.#plan };
    for (let seat = 0; seat < this.members.length && this.seat < 0; seat++) {
      if (await this.#write(SEAT, seat, introduction)) this.seat = seat;
    }
    if (this.seat < 0)
      throw new TsagentError(
        "JOIN_REFUSED",
        `all ${this.members.length} generators of this run are already there`,
      );
    this.#unwatch = watches.watch({ method: "KVS.List", args: { Key: this.#prefix } }, ({ reply, error }) => {
      if (reply) this.#read(reply.Entries ?? []);
      else if (hasCode(error, "PERMISSION_DENIED", "TOKEN_NOT_FOUND")) this.failure ??= error;
    });
  }

  post(topic: string, message: unknown): void {
    this.#store(topic, this.seat, JSON.parse(JSON.stringify(message)));
    this.#writes
      .run(() => this.#writeWithRetries(topic, message))
      .catch((error: unknown) => {
        this.failure ??= new TsagentError(
          "SERVER_ERROR",
          `cannot tell the other generators: ${messageOf(error)}`,
        );
      });
  }

  posted<Message>(topic: string): Message[] {
    return (this.#messages.get(topic) ?? []).filter((message) => message !== undefined) as Message[];
  }

  isComplete(topic: string): boolean {
    return this.members.every(
      (member, seat) => member?.died || this.#messages.get(topic)?.[seat] !== undefined,
    );
  }

  /** Our keys go with our session, so we stay until the others have what they need, or for a short while. */
  async close(): Promise<void> {
    const { servers, context } = this.#agent;
    if (this.isComplete(REPORT)) {
      this.post(DONE, true);
      for (let waits = 0; waits < 300 && !this.isComplete(DONE) && !this.failure; waits++)
        await sleep(context.clock, 100);
    }
    await this.#writes.drained();
    this.#unwatch?.();
    // The observer's leave ends the session too.
    await servers.call("Session.Apply", { Op: "destroy", Session: { ID: this.#session } }).catch(() => {});
  }

  async #writeWithRetries(topic: string, message: unknown): Promise<void> {
    for (let attempt = 1; ; attempt++) {
      try {
        if (await this.#write(topic, this.seat, message)) return;
        throw new Error("another run holds our key");
      } catch (error) {
        if (attempt === WRITE_ATTEMPTS) throw error;
        await sleep(this.#agent.context.clock, RETRY_MS);
      }
    }
  }

  #write(topic: string, seat: number, message: unknown): Promise<boolean> {
    const Value = process.getBuiltinModule("node:zlib").gzipSync(JSON.stringify(message));
    const DirEnt = { Key: `${this.#prefix}${topic}/${seat}`, Value, Session: this.#session };
    return writeKv(this.#agent.servers, { Op: "lock", DirEnt });
  }

  #read(entries: KvEntry[]): void {
    const held = entries.flatMap((entry) => {
      const [topic, seat] = entry.Key.slice(this.#prefix.length).split("/");
      return entry.Session && entry.Value && Number(seat) in this.members
        ? [{ ...entry, topic: topic!, seat: Number(seat) }]
        : [];
    });
    try {
      for (const { topic, seat, Session, Value } of held)
        if (topic === SEAT) this.#seat(seat, Session!, Value!);
      for (const { topic, seat, Session, Value } of held) {
        const isNew = Session === this.#sessions[seat] && this.#messages.get(topic)?.[seat] === undefined;
        if (isNew) this.#store(topic, seat, parse(Value!));
      }
    } catch (error) {
      this.failure ??= new TsagentError("INVALID_ARGUMENT", `cannot join the run: ${messageOf(error)}`);
    }
    this.members.forEach((member, seat) => {
      const isThere = held.some((entry) => entry.Session === this.#sessions[seat]);
      if (member && !isThere) this.#vacate(seat, member);
    });
  }

  #seat(seat: number, session: string, value: Buffer): void {
    if (this.members[seat]) return;
    this.members[seat] = this.#readIntroduction(value);
    this.#sessions[seat] = session;
  }

  #readIntroduction(value: Buffer): Generator {
    const { name, host, plan } = parse(value) as Generator & { plan: string };
    // We clean up under this name if it dies, so it must be one of this run's.
    if (!name.startsWith(`${this.#run}-`))
      throw new TsagentError("INVALID_ARGUMENT", `${this.#prefix} holds keys that are not a generator's`);
    if (plan === this.#plan) return { name, host, died: false };
    throw new TsagentError("INVALID_ARGUMENT", `the generator ${name} on ${host} was given another load`);
  }

  #vacate(seat: number, member: Generator): void {
    if (seat === this.seat)
      this.failure ??= new TsagentError("LOCK_LOST", "the pool found this generator's observer failed");
    else if (this.#messages.get(REPORT)?.[seat] === undefined) member.died = true;
    else this.#store(DONE, seat, true);
  }

  #store(topic: string, seat: number, message: unknown): void {
    const bySeat = this.#messages.get(topic) ?? [];
    bySeat[seat] = message;
    this.#messages.set(topic, bySeat);
  }
}

function parse(value: Buffer): unknown {
  const text = process
    .getBuiltinModule("node:zlib")
    .gunzipSync(value, { maxOutputLength: MAX_MESSAGE_BYTES });
  return JSON.parse(text.toString());
}
