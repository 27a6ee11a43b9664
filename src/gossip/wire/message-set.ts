import { decodeAs, type Read, type Reader } from "../../codec/msgpack-reader.js";
import { ValueScanner } from "../../codec/msgpack-scan.js";
import { type Decoded, encode } from "../../codec/msgpack.js";
import { TsagentError } from "../../runtime/errors.js";
import { MAX_MESSAGE_VALUES } from "../limits.js";

type Definitions = Record<string, { type: number; body: Reader<unknown> }>;

/** `raw` is the message as it arrived, which is what we pass on: a re-encoded one would lose unknown fields. */
export type MessageOf<D extends Definitions> = {
  [Kind in keyof D]: { kind: Kind; body: Read<D[Kind]["body"]>; raw: Buffer };
}[keyof D];

export function malformed(why: string): TsagentError {
  return new TsagentError("MALFORMED", why);
}

type WireReader<T> = Reader<T> & { readonly repeated?: true };

/** Marks a message that arrives again and again as the same bytes, which a `Codec` may cache. */
export function repeated<T>(reader: Reader<T>): WireReader<T> {
  return { ...reader, repeated: true };
}

const SCAN_STEP_BYTES = 16 * 1024;

/** One byte can stand for a whole map, so values are counted before any is built, and no further than the cap. */
export function decodeCapped<T>(
  reader: WireReader<T>,
  bytes: Buffer,
  at: number,
  maxValues = MAX_MESSAGE_VALUES,
): Decoded<T> {
  const scanner = new ValueScanner(at);
  for (let upTo = at + SCAN_STEP_BYTES; ; upTo += SCAN_STEP_BYTES) {
    const isLast = upTo >= bytes.length;
    const end = scanner.scan(isLast ? bytes : bytes.subarray(0, upTo));
    if (scanner.values > maxValues)
      throw new TsagentError("LIMIT_EXCEEDED", `a gossip message holds more than ${maxValues} values`);
    if (isLast || end !== undefined) return decodeAs(reader, bytes, scanner);
  }
}

/** Messages that are a type byte and one msgpack value, as both memberlist's and Serf's are. */
export class MessageSet<D extends Definitions> {
  readonly #definitions: D;
  readonly #kindByType: Map<number | undefined, string>;

  constructor(definitions: D) {
    this.#definitions = definitions;
    this.#kindByType = new Map(Object.entries(definitions).map(([kind, { type }]) => [type, kind]));
  }

  /** Go reads a missing field as its zero value. */
  encode<Kind extends keyof D>(kind: Kind, body: Partial<Read<D[Kind]["body"]>> | null): Buffer {
    return withType(this.#definitions[kind]!.type, encode(body));
  }

  /** Whatever follows the message in `bytes` starts at `raw.length`. */
  decode(bytes: Buffer, decodeBody = decodeCapped): MessageOf<D> {
    const kind = this.#kindByType.get(bytes[0]);
    if (kind === undefined) throw malformed(`unexpected message type ${bytes[0] ?? "(empty)"}`);
    const { value, end } = decodeBody(this.#definitions[kind]!.body, bytes, 1);
    return { kind, body: value, raw: bytes.subarray(0, end) } as MessageOf<D>;
  }
}

export function withType(type: number, body: Uint8Array): Buffer {
  const message = Buffer.allocUnsafe(1 + body.length);
  message[0] = type;
  message.set(body, 1);
  return message;
}
