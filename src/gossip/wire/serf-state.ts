/**
 * Serf's side of a push/pull. It names every member that has left in the last day, and every one that has failed in the
 * last three, which under churn is many times the living. Those that mean nothing to us are passed over, never built.
 */
import { decodeAs, u64 } from "../../codec/msgpack-reader.js";
import { Head, type Kind, ValueScanner } from "../../codec/msgpack-scan.js";
import { TsagentError } from "../../runtime/errors.js";
import { MAX_STATUSES } from "../limits.js";
import { malformed } from "./message-set.js";
import { type SerfBody, serfMessages } from "./serf-messages.js";

const NIL = 0xc0;
const NAMES_PER_SLICE = 5_000;
/** Serf has six. */
const MAX_FIELDS = 15;

/** `wanted` says which members to keep in `StatusLTimes` and `LeftMembers`. */
export async function decodeSerfState(
  bytes: Buffer,
  wanted: (name: string) => boolean,
  pause: () => Promise<void>,
): Promise<SerfBody<"state">> {
  const cursor = new Cursor(bytes, 1);
  const times = new Map<string, bigint>();
  const left = new Set<string>();
  const eachName = async (kind: Kind, visit: (name: string) => void): Promise<void> => {
    const count = cursor.open(kind);
    if (count > MAX_STATUSES) {
      const why = `a peer lists more than ${MAX_STATUSES} members, with those that have gone`;
      throw new TsagentError("LIMIT_EXCEEDED", why);
    }
    for (let index = 1; index <= count; index++) {
      visit(cursor.text());
      if (index % NAMES_PER_SLICE === 0) await pause();
    }
  };

  /** The message with nil in place of those two lists, which leaves little to decode. */
  const rest: Buffer[] = [];
  let restAt = 0;
  const fields = cursor.open("map");
  if (fields > MAX_FIELDS) throw malformed("Serf's state has too many fields");
  for (let field = 0; field < fields; field++) {
    const key = cursor.text();
    if (key !== "StatusLTimes" && key !== "LeftMembers") {
      cursor.skip();
      continue;
    }
    rest.push(bytes.subarray(restAt, cursor.at), Buffer.of(NIL));
    if (key === "LeftMembers") await eachName("array", (name) => wanted(name) && left.add(name));
    else await eachName("map", (name) => (wanted(name) ? times.set(name, cursor.time()) : cursor.skip()));
    restAt = cursor.at;
  }

  const { kind, body } = serfMessages.decode(Buffer.concat([...rest, bytes.subarray(restAt, cursor.at)]));
  if (kind !== "state") throw malformed("a push/pull does not end in Serf's state");
  return { ...body, StatusLTimes: times, LeftMembers: [...left] };
}

/** Reads msgpack one value at a time. */
class Cursor {
  readonly #bytes: Buffer;
  readonly #head = new Head();

  constructor(
    bytes: Buffer,
    public at: number,
  ) {
    this.#bytes = bytes;
  }

  /** Steps into a map or an array, and gives its length. Go writes an empty one as nil. */
  open(kind: Kind): number {
    const isNil = this.#bytes[this.at] === NIL;
    const head = this.#look();
    if (!isNil && head.kind !== kind) throw malformed(`Serf's state has a ${head.kind} for a ${kind}`);
    this.at = head.bodyAt;
    return head.size;
  }

  text(): string {
    const { kind, bodyAt, size } = this.#look();
    if (kind !== "str") throw malformed("a name in Serf's state is not text");
    this.at = bodyAt + size;
    return this.#bytes.toString("utf8", bodyAt, this.at);
  }

  time(): bigint {
    const { kind, bodyAt, size } = this.#look();
    if (kind !== "scalar") throw malformed("a time in Serf's state is not a number");
    const { value, end } = decodeAs(u64, this.#bytes.subarray(0, bodyAt + size), this.at);
    this.at = end;
    return value;
  }

  skip(): void {
    const { kind, bodyAt, size } = this.#look();
    const end = kind === "scalar" ? bodyAt + size : new ValueScanner(this.at).scan(this.#bytes);
    if (end === undefined) throw cutShort();
    this.at = end;
  }

  #look(): Head {
    const head = this.#head;
    if (!head.read(this.#bytes, this.at) || head.bodyAt + head.size > this.#bytes.length) throw cutShort();
    return head;
  }
}

function cutShort(): TsagentError {
  return malformed("Serf's state is cut short");
}
