import { decodeAs, struct, text } from "../codec/msgpack-reader.js";
import { malformed, ValueScanner } from "../codec/msgpack-scan.js";
import { type ByteFields, decode, encode, MAX_VALUES } from "../codec/msgpack.js";
import { messageOf, TsagentError } from "../runtime/errors.js";

export const MAX_REQUEST_BYTES = 16 * 1024 * 1024;
export const MAX_REPLY_BYTES = 64 * 1024 * 1024;

/** Asking again would download the same reply, and fail in the same way. */
export class ReplyTooLarge extends TsagentError {
  constructor(limit: string) {
    super("LIMIT_EXCEEDED", `the reply is over ${limit}: narrow the query with a filter or a longer prefix`);
  }
}

/** By method name, all of which are literals in our source. */
const requestHeaders = new Map<string, Buffer>();

/** A header and the arguments, back to back. A stream carries one call at a time, so `Seq` need not count. */
export function encodeRequest(method: string, args: object): Buffer {
  let header = requestHeaders.get(method);
  if (!header) requestHeaders.set(method, (header = encode({ ServiceMethod: method, Seq: 0 })));
  let body: Buffer;
  try {
    body = encode(args);
  } catch (cause) {
    throw new TsagentError("INVALID_ARGUMENT", `cannot encode ${method}: ${messageOf(cause)}`, { cause });
  }
  if (body.length > MAX_REQUEST_BYTES) {
    const size = `${body.length} bytes, over the limit of ${MAX_REQUEST_BYTES}`;
    throw new TsagentError("LIMIT_EXCEEDED", `the ${method} request is ${size}`);
  }
  return Buffer.concat([header, body]);
}

export interface Reply {
  /** Empty on success. */
  readonly error: string;
  readonly value: unknown;
}

const replyHeader = struct({ Error: text });

/** Gathers one reply, which has no length prefix: it ends where its second msgpack value does. */
export class ReplyReader {
  readonly #byteFields: ByteFields | undefined;
  #buffer: Buffer | undefined;
  #size = 0;
  #scanner = new ValueScanner();
  /** Undefined until the header is complete. */
  #error: string | undefined;

  constructor(byteFields?: ByteFields) {
    this.#byteFields = byteFields;
  }

  get size(): number {
    return this.#size;
  }

  /** The reply, once it is complete. Throws MALFORMED or LIMIT_EXCEEDED. */
  push(chunk: Buffer): Reply | undefined {
    const bytes = this.#append(chunk);
    if (this.#error === undefined) {
      if (this.#scanner.scan(bytes) === undefined) return undefined;
      const header = decodeAs(replyHeader, bytes, this.#scanner);
      this.#error = header.value.Error;
      this.#scanner = new ValueScanner(header.end);
    }
    const end = this.#scanner.scan(bytes);
    if (end === undefined) return undefined;
    if (end < bytes.length) throw malformed("bytes after the reply");
    if (this.#scanner.values > MAX_VALUES) throw new ReplyTooLarge(`${MAX_VALUES} values`);
    return { error: this.#error, value: decode(bytes, this.#scanner, this.#byteFields).value };
  }

  /** Most replies come in one piece, which is never copied. */
  #append(chunk: Buffer): Buffer {
    const before = this.#size;
    if (before + chunk.length > MAX_REPLY_BYTES) throw new ReplyTooLarge(`${MAX_REPLY_BYTES} bytes`);
    this.#size += chunk.length;
    if (!this.#buffer) return (this.#buffer = chunk);
    if (this.#size > this.#buffer.length) {
      const larger = Buffer.allocUnsafe(Math.min(MAX_REPLY_BYTES, 2 * this.#size));
      this.#buffer.copy(larger, 0, 0, before);
      this.#buffer = larger;
    }
    this.#buffer.set(chunk, before);
    return this.#buffer.subarray(0, this.#size);
  }
}
