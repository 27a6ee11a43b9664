import { TsagentError } from "../../runtime/errors.js";

export const HEADER_BYTES = 12;

export const FrameType = { data: 0, windowUpdate: 1, ping: 2, goAway: 3 } as const;
export const Flag = { syn: 1, ack: 2, fin: 4, rst: 8 } as const;

export interface Header {
  readonly type: number;
  readonly flags: number;
  readonly streamId: number;
  /** A data frame's size, a window update's credit, a ping's token or a go-away's reason. */
  readonly length: number;
}

export function protocolError(why: string): TsagentError {
  return new TsagentError("MALFORMED", `not Consul's RPC protocol: ${why}`);
}

export function encodeFrame({ type, flags, streamId, length }: Header, payload?: Buffer): Buffer {
  const frame = Buffer.allocUnsafe(HEADER_BYTES + (payload?.length ?? 0));
  frame.writeUInt32BE((type << 16) | flags, 0);
  frame.writeUInt32BE(streamId, 4);
  frame.writeUInt32BE(length, 8);
  if (payload) frame.set(payload, HEADER_BYTES);
  return frame;
}

export interface FrameSink {
  begin(header: Header): void;
  /** A view of part of a data frame. */
  payload(header: Header, bytes: Buffer): void;
  end(header: Header): void;
}

/** Passes payloads on as they arrive, so it holds at most one header whatever length a peer claims. */
export class FrameParser {
  readonly #sink: FrameSink;
  #partialHeader: Buffer | undefined;
  #current: Header | undefined;
  #payloadLeft = 0;

  constructor(sink: FrameSink) {
    this.#sink = sink;
  }

  /** Throws MALFORMED, after which the parser is of no use. */
  push(chunk: Buffer): void {
    const bytes = this.#partialHeader ? Buffer.concat([this.#partialHeader, chunk]) : chunk;
    this.#partialHeader = undefined;
    let at = 0;
    while (at < bytes.length) {
      if (!this.#current) {
        if (bytes.length - at < HEADER_BYTES) {
          this.#partialHeader = Buffer.from(bytes.subarray(at));
          return;
        }
        this.#current = readHeader(bytes, at);
        this.#payloadLeft = this.#current.type === FrameType.data ? this.#current.length : 0;
        at += HEADER_BYTES;
        this.#sink.begin(this.#current);
      }
      const header = this.#current;
      const size = Math.min(this.#payloadLeft, bytes.length - at);
      if (size > 0) this.#sink.payload(header, bytes.subarray(at, at + size));
      at += size;
      this.#payloadLeft -= size;
      if (this.#payloadLeft > 0) return;
      this.#current = undefined;
      this.#sink.end(header);
    }
  }
}

function readHeader(bytes: Buffer, at: number): Header {
  const version = bytes[at]!;
  const type = bytes[at + 1]!;
  if (version !== 0) throw protocolError(`yamux version ${version}`);
  if (type > FrameType.goAway) throw protocolError(`yamux frame type ${type}`);
  return {
    type,
    flags: bytes.readUInt16BE(at + 2),
    streamId: bytes.readUInt32BE(at + 4),
    length: bytes.readUInt32BE(at + 8),
  };
}
