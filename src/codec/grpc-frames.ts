import { TsagentError } from "../runtime/errors.js";

/** A byte that says whether the message is compressed, and four that give its length. */
const PREFIX_BYTES = 5;

export function frameMessage(message: Uint8Array): Buffer {
  const frame = Buffer.concat([Buffer.alloc(PREFIX_BYTES), message]);
  frame.writeUInt32BE(message.length, 1);
  return frame;
}

/** Cuts the body of a gRPC call into its messages. */
export class GrpcFrames {
  readonly #maxMessageBytes: number;
  #chunks: Buffer[] = [];
  #size = 0;
  /** How many bytes must have come before there is anything to do. */
  #awaited = PREFIX_BYTES;

  constructor(maxMessageBytes: number) {
    this.#maxMessageBytes = maxMessageBytes;
  }

  /** The messages that `chunk` completes. Throws MALFORMED. */
  push(chunk: Buffer): Buffer[] {
    this.#chunks.push(chunk);
    this.#size += chunk.length;
    if (this.#size < this.#awaited) return [];
    let rest = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    const messages: Buffer[] = [];
    for (let end = this.#endOfFrame(rest); end <= rest.length; end = this.#endOfFrame(rest)) {
      messages.push(rest.subarray(PREFIX_BYTES, end));
      rest = rest.subarray(end);
    }
    this.#awaited = this.#endOfFrame(rest);
    this.#chunks = rest.length > 0 ? [rest] : [];
    this.#size = rest.length;
    return messages;
  }

  #endOfFrame(bytes: Buffer): number {
    if (bytes.length < PREFIX_BYTES) return PREFIX_BYTES;
    if (bytes[0] !== 0)
      throw new TsagentError("MALFORMED", "a gRPC message is compressed, which we did not offer");
    const length = bytes.readUInt32BE(1);
    if (length <= this.#maxMessageBytes) return PREFIX_BYTES + length;
    throw new TsagentError("MALFORMED", `a gRPC message is over ${this.#maxMessageBytes} bytes`);
  }
}
