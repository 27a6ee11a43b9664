import { encodeFrame, Flag, FrameParser, FrameType, type Header, protocolError } from "./frames.js";

/** The credit with which each direction of a stream starts, and so the largest frame that we accept on one. */
export const WINDOW_BYTES = 256 * 1024;
/** The server resets new streams once 256 wait to be accepted. */
export const MAX_UNACCEPTED_STREAMS = 128;
/** Granted with our FIN, so that the server can finish an unwanted reply while we remember nothing of it. */
const PARTING_CREDIT_BYTES = 2 ** 30;
/** Half of what fits, which leaves room for the streams that already wait. */
const LAST_STREAM_ID = 2 ** 31;

export interface StreamListener {
  data(bytes: Buffer): void;
  /** The server closed or reset the stream. `accepted` is false if it read none of it. */
  ended(accepted: boolean): void;
}

/** Only its session changes a stream, apart from `listener`. */
export class Stream {
  /** 0 until the first frame has gone out. */
  id = 0;
  accepted = false;
  closed = false;
  unsent: Buffer | undefined;
  sendCredit = WINDOW_BYTES;
  receiveCredit = WINDOW_BYTES;

  constructor(public listener: StreamListener) {}
}

export interface SessionEvents {
  write(frame: Buffer): void;
  /** The session can open no more streams. Those that are open go on. */
  exhausted(): void;
}

/** The client's half of yamux, without I/O. It opens no stream until the server has answered a ping. */
export class Session {
  readonly #events: SessionEvents;
  readonly #streams = new Map<number, Stream>();
  readonly #waiting = new Set<Stream>();
  readonly #parser = new FrameParser({
    begin: (header) => this.#begin(header),
    payload: (header, bytes) => this.#payload(header, bytes),
    end: (header) => this.#end(header),
  });
  #nextId = 1;
  #unaccepted = 0;
  #lingering = 0;
  #established = false;

  constructor(events: SessionEvents) {
    this.#events = events;
  }

  get established(): boolean {
    return this.#established;
  }

  get streams(): number {
    return this.#streams.size + this.#waiting.size;
  }

  /** Streams that we have closed and the server has not, because it is still working on their calls. */
  get lingering(): number {
    return this.#lingering;
  }

  /** Throws MALFORMED, after which the session is of no use. */
  receive(chunk: Buffer): void {
    this.#parser.push(chunk);
  }

  ping(): void {
    this.#control(FrameType.ping, Flag.syn, 0, 0);
  }

  /** A stream starts with its first bytes, because Consul accepts no later stream while one is empty. */
  open(bytes: Buffer, listener: StreamListener): Stream {
    const stream = new Stream(listener);
    stream.unsent = bytes;
    this.#waiting.add(stream);
    this.#admit();
    return stream;
  }

  /** Only for an accepted stream with nothing unsent. */
  send(stream: Stream, bytes: Buffer): void {
    stream.unsent = bytes;
    this.#flush(stream, 0);
  }

  /** The stream's listener hears nothing more. */
  close(stream: Stream): void {
    if (stream.closed) return;
    stream.closed = true;
    stream.unsent = undefined;
    this.#waiting.delete(stream);
    // A FIN that overtakes the server's accept suppresses its ACK, so an early one waits.
    if (stream.accepted) this.#sendFin(stream);
  }

  #admit(): void {
    for (const stream of this.#waiting) {
      if (!this.#established || this.#unaccepted >= MAX_UNACCEPTED_STREAMS) return;
      this.#waiting.delete(stream);
      stream.id = this.#nextId;
      this.#nextId += 2;
      this.#unaccepted++;
      this.#streams.set(stream.id, stream);
      this.#flush(stream, Flag.syn);
    }
  }

  #flush(stream: Stream, flags: number): void {
    const { unsent, id: streamId } = stream;
    if (!unsent || stream.sendCredit === 0) return;
    const length = Math.min(unsent.length, stream.sendCredit);
    const fits = length === unsent.length;
    stream.sendCredit -= length;
    stream.unsent = fits ? undefined : unsent.subarray(length);
    const payload = fits ? unsent : unsent.subarray(0, length);
    this.#events.write(encodeFrame({ type: FrameType.data, flags, streamId, length }, payload));
  }

  #sendFin(stream: Stream): void {
    this.#streams.delete(stream.id);
    this.#lingering++;
    this.#control(FrameType.windowUpdate, Flag.fin, stream.id, PARTING_CREDIT_BYTES);
  }

  #control(type: number, flags: number, streamId: number, length: number): void {
    this.#events.write(encodeFrame({ type, flags, streamId, length }));
  }

  #begin({ type, flags, streamId, length }: Header): void {
    if (type === FrameType.ping) return this.#pinged(flags, length);
    if (type === FrameType.goAway) {
      if (length !== 0) throw protocolError(`the server gave up with yamux error ${length}`);
      return this.#events.exhausted();
    }
    if (flags & Flag.syn) throw protocolError("the server opened a stream");
    const stream = this.#streams.get(streamId);
    if (!stream || flags & Flag.rst) return;
    if (type === FrameType.windowUpdate) stream.sendCredit += length;
    else if (length <= stream.receiveCredit) stream.receiveCredit -= length;
    else
      throw protocolError(`a frame of ${length} bytes on a stream with credit for ${stream.receiveCredit}`);
    if (!stream.accepted) this.#accept(stream);
    this.#flush(stream, 0);
  }

  #pinged(flags: number, token: number): void {
    if (flags & Flag.syn) return this.#control(FrameType.ping, Flag.ack, 0, token);
    this.#established = true;
    this.#admit();
  }

  #accept(stream: Stream): void {
    stream.accepted = true;
    this.#unaccepted--;
    if (stream.closed) this.#sendFin(stream);
    if (stream.id > LAST_STREAM_ID) this.#events.exhausted();
    this.#admit();
  }

  #payload({ streamId, flags }: Header, bytes: Buffer): void {
    if (!(flags & Flag.rst)) this.#streams.get(streamId)?.listener.data(bytes);
  }

  #end({ type, flags, streamId }: Header): void {
    if (type !== FrameType.data && type !== FrameType.windowUpdate) return;
    const stream = this.#streams.get(streamId);
    if (flags & (Flag.fin | Flag.rst)) {
      if (stream) this.#endedByServer(stream, flags);
      else if (this.#lingering > 0) this.#lingering--;
    } else if (stream && stream.receiveCredit <= WINDOW_BYTES / 2) {
      this.#control(FrameType.windowUpdate, 0, streamId, WINDOW_BYTES - stream.receiveCredit);
      stream.receiveCredit = WINDOW_BYTES;
    }
  }

  #endedByServer(stream: Stream, flags: number): void {
    const wanted = !stream.closed;
    stream.closed = true;
    this.#streams.delete(stream.id);
    if (!(flags & Flag.rst)) this.#control(FrameType.windowUpdate, Flag.fin, stream.id, 0);
    if (!stream.accepted) this.#unaccepted--;
    if (wanted) stream.listener.ended(stream.accepted);
    this.#admit();
  }
}
