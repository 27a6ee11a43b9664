import { ValueScanner } from "../../codec/msgpack-scan.js";
import { TsagentError } from "../../runtime/errors.js";
import { MAX_FRAME_BYTES } from "../limits.js";
import { ENCRYPTED_HEAD_BYTES } from "./envelope.js";
import { malformed } from "./message-set.js";
import { ENCRYPTED, PUSH_PULL, USER } from "./messages.js";
import { readHeader } from "./stream.js";

const HIGHEST_TYPE = 13;

/** Finds where a TCP message ends. Go keeps its side open while it waits for the reply, so EOF cannot tell us. */
export class FrameReader {
  #storage: Buffer = Buffer.alloc(0);
  #length = 0;
  readonly #search = this.#findEnd();

  /** The whole message, once it has arrived. Throws as soon as it is plainly bad or too large. */
  push(chunk: Buffer): Buffer | undefined {
    const length = checked(this.#length + chunk.length);
    if (length > this.#storage.length) {
      const larger = Buffer.allocUnsafe(Math.min(MAX_FRAME_BYTES, Math.max(length, 2 * this.#length)));
      this.#storage.copy(larger, 0, 0, this.#length);
      this.#storage = larger;
    }
    chunk.copy(this.#storage, this.#length);
    this.#length = length;
    const end = this.#search.next().value;
    return end === undefined ? undefined : this.#storage.subarray(0, end);
  }

  get #bytes(): Buffer {
    return this.#storage.subarray(0, this.#length);
  }

  /** Yields whenever it needs more bytes. */
  *#findEnd(): Generator<undefined, number> {
    yield* this.#reach(2);
    const type = this.#bytes[0]!;
    if (type > HIGHEST_TYPE) throw malformed("the peer does not speak the gossip protocol");
    if (type === ENCRYPTED) {
      const bodyAt = yield* this.#reach(ENCRYPTED_HEAD_BYTES);
      return yield* this.#reach(bodyAt + this.#bytes.readUInt32BE(1));
    }
    let end = yield* this.#skipValue(1);
    if (type !== PUSH_PULL && type !== USER) return end;
    const { values, tailBytes } = readHeader(this.#bytes);
    checked(end + tailBytes);
    for (let index = 0; index < values; index++) end = yield* this.#skipValue(end);
    return yield* this.#reach(end + tailBytes);
  }

  *#reach(length: number): Generator<undefined, number> {
    checked(length);
    while (this.#length < length) yield;
    return length;
  }

  *#skipValue(at: number): Generator<undefined, number> {
    const scanner = new ValueScanner(at);
    for (;;) {
      const end = scanner.scan(this.#bytes);
      if (end !== undefined) return end;
      yield;
    }
  }
}

function checked(length: number): number {
  if (length <= MAX_FRAME_BYTES) return length;
  throw new TsagentError("LIMIT_EXCEEDED", `a gossip message exceeds ${MAX_FRAME_BYTES} bytes`);
}
