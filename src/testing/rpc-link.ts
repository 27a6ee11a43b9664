import { ValueScanner } from "../codec/msgpack-scan.js";
import { decode, encode } from "../codec/msgpack.js";
import type { Link, LinkEvents } from "../rpc/link.js";
import { encodeFrame, Flag, FrameParser, FrameType, type Header } from "../rpc/yamux/frames.js";
import { WINDOW_BYTES } from "../rpc/yamux/session.js";
import { messageOf, TsagentError } from "../runtime/errors.js";

/** `signal` fires when the caller has given up. The message of what it throws goes to the caller. */
export type Answer = (method: string, args: unknown, signal: AbortSignal) => Promise<unknown>;

interface Stream {
  readonly closed: AbortController;
  request: Buffer;
  unsent: Buffer;
  credit: number;
}

const NOTHING = Buffer.alloc(0);

/** A connection in memory, with a server's half of yamux and of Go's RPC at its other end. */
export class RpcLink implements Link {
  readonly #events: LinkEvents;
  readonly #answer: Answer;
  readonly #onClose: () => void;
  readonly #streams = new Map<number, Stream>();
  readonly #parser = new FrameParser({
    begin: (header) => this.#begin(header),
    payload: (header, bytes) => this.#read(header, bytes),
    end: (header) => this.#end(header),
  });
  #isOpen = true;

  constructor(events: LinkEvents, answer: Answer, onClose: () => void) {
    this.#events = events;
    this.#answer = answer;
    this.#onClose = onClose;
    this.#later(() => events.opened());
  }

  write(bytes: Buffer): void {
    this.#later(() => this.#parser.push(bytes));
  }

  reset(): void {
    this.close();
  }

  close(): void {
    this.#isOpen = false;
    for (const { closed } of this.#streams.values()) closed.abort();
    this.#streams.clear();
    this.#onClose();
  }

  /** Breaks the connection from the server's side. */
  cut(reason: string): void {
    this.#later(() => {
      this.close();
      this.#events.lost(new TsagentError("CONNECTION_FAILED", reason));
    });
  }

  #later(act: () => void): void {
    queueMicrotask(() => this.#isOpen && act());
  }

  #send(header: Header, payload?: Buffer): void {
    const frame = encodeFrame(header, payload);
    this.#later(() => this.#events.data(frame));
  }

  #begin({ type, flags, streamId, length }: Header): void {
    if (type === FrameType.ping) return this.#send({ type, flags: Flag.ack, streamId, length });
    if (flags & Flag.syn) {
      const closed = new AbortController();
      this.#streams.set(streamId, { closed, request: NOTHING, unsent: NOTHING, credit: WINDOW_BYTES });
    }
    const stream = this.#streams.get(streamId);
    if (!stream) return;
    if (type === FrameType.data)
      return this.#send({
        type: FrameType.windowUpdate,
        flags: flags & Flag.syn && Flag.ack,
        streamId,
        length,
      });
    stream.credit += length;
    this.#flush(streamId, stream);
  }

  #read({ streamId }: Header, bytes: Buffer): void {
    const stream = this.#streams.get(streamId);
    if (!stream) return;
    const request = (stream.request = Buffer.concat([stream.request, bytes]));
    const header = decode(request);
    if (new ValueScanner(header.end).scan(request) === undefined) return;
    stream.request = NOTHING;
    const { ServiceMethod } = header.value as { ServiceMethod: string };
    const reply = (error: string, value: unknown): void => {
      if (stream.closed.signal.aborted) return;
      stream.unsent = Buffer.concat([encode({ ServiceMethod, Seq: 0, Error: error }), encode(value)]);
      this.#flush(streamId, stream);
    };
    this.#answer(ServiceMethod, decode(request, header.end).value, stream.closed.signal).then(
      (value) => reply("", value),
      (error: unknown) => reply(messageOf(error), {}),
    );
  }

  #end({ flags, streamId }: Header): void {
    if (!(flags & Flag.fin)) return;
    this.#streams.get(streamId)?.closed.abort();
    this.#streams.delete(streamId);
    this.#send({ type: FrameType.windowUpdate, flags: Flag.fin, streamId, length: 0 });
  }

  #flush(streamId: number, stream: Stream): void {
    const length = Math.min(stream.unsent.length, stream.credit);
    if (length === 0) return;
    this.#send({ type: FrameType.data, flags: 0, streamId, length }, stream.unsent.subarray(0, length));
    stream.unsent = stream.unsent.subarray(length);
    stream.credit -= length;
  }
}
