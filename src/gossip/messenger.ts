import { type Endpoint, formatEndpoint } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import { hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import { SerialQueue } from "../runtime/serial-queue.js";
import { sleep } from "../runtime/wait.js";
import { MAX_PACKET_BYTES, STREAM_TIMEOUT_MS } from "./limits.js";
import type { InboundStream, Transport } from "./transport.js";
import { type Codec, PLAIN_CODEC } from "./wire/codec.js";
import { type Envelope, keyMismatch } from "./wire/envelope.js";
import type { Keyring } from "./wire/keyring.js";
import { type Message, messages } from "./wire/messages.js";
import {
  addChecksum,
  CHECKSUM_HEAD_BYTES,
  compound,
  COMPOUND_HEAD_BYTES,
  compressIfSmaller,
  unpackPacket,
} from "./wire/packet.js";
import {
  decodeStream,
  encodePoolState,
  type Pause,
  type PoolState,
  type StreamMessage,
} from "./wire/stream.js";

export interface MessageHandlers {
  packet(contents: Message[], from: Endpoint): void;
  /** Returns the reply, if there is one. If it throws, the peer is told why. */
  stream(message: StreamMessage, stream?: InboundStream): Promise<Buffer | undefined>;
}

export interface ExchangeOptions {
  timeoutMs?: number;
  /** In place of the primary key. */
  key?: Buffer;
  /** The peer has accepted the connection. */
  connected?: () => void;
}

/** A push/pull that tells the peer nothing, so it reads a pool without touching it. */
const NOTHING: PoolState = { join: false, records: [] };
/** A frame this small is answered at once, so that no ping waits behind a push/pull. */
const SMALL_FRAME_BYTES = 512;
const MAX_ERROR_LENGTH = 200;

/** Messages over a transport, with every layer applied. It knows nothing of membership. */
export class Messenger {
  readonly envelope: Envelope;
  readonly codec: Codec;
  readonly pause: Pause;
  /** Whether we care for a member's status in a push/pull that has no record of it. */
  knows: (name: string) => boolean = () => false;
  readonly #context: Context;
  readonly #transport: Transport;
  readonly #largeFrames = new SerialQueue();

  constructor(context: Context, transport: Transport, envelope: Envelope, codec = PLAIN_CODEC) {
    this.#context = context;
    this.#transport = transport;
    this.envelope = envelope;
    this.codec = codec;
    this.pause = () => sleep(context.clock, 0);
  }

  get keyring(): Keyring | undefined {
    return this.envelope.keyring;
  }

  /** Room in one datagram for the parts of a compound and their lengths. */
  get packetRoomBytes(): number {
    return MAX_PACKET_BYTES - this.envelope.packetOverheadBytes - CHECKSUM_HEAD_BYTES - COMPOUND_HEAD_BYTES;
  }

  listen(handlers: MessageHandlers): void {
    this.#transport.listen({
      packet: (bytes, from) => {
        this.#context.counters.add("gossip_packets_received");
        this.#context.counters.add("gossip_bytes_received", bytes.length);
        try {
          handlers.packet(unpackPacket(this.envelope.openPacket(bytes), this.drop, this.codec), from);
        } catch (error) {
          this.drop(error);
        }
      },
      stream: (frame, stream) => {
        if (frame.length <= SMALL_FRAME_BYTES) return this.#answer(frame, handlers, stream);
        // One at a time, because each may expand to megabytes.
        return this.#largeFrames.run(() => this.#answer(frame, handlers, stream));
      },
    });
  }

  /** Counts something from a peer that we could not use. */
  readonly drop = (error: unknown): void => {
    const { counters, log } = this.#context;
    const fault = error instanceof TsagentError ? "gossip_malformed" : "gossip_handler_errors";
    const counter = hasCode(error, "KEY_MISMATCH") ? "gossip_undecryptable" : fault;
    counters.add(counter);
    log.debug({ counter, error: messageOf(error) }, "dropped a gossip message");
  };

  send(to: Endpoint, ...parts: Buffer[]): void {
    const body = compressIfSmaller(compound(parts));
    // A compound carries broadcasts, which are worth a checksum unless encryption authenticates them already.
    const checked = parts.length > 1 && !this.keyring ? addChecksum(body) : body;
    this.#context.counters.add("gossip_packets_sent");
    this.#transport.send(to, this.#counted(this.envelope.sealPacket(checked)));
  }

  /** A message as it is sent over TCP. */
  seal(message: Buffer, key?: Buffer): Buffer {
    return this.#counted(this.envelope.sealFrame(message, key));
  }

  /** One TCP exchange, failing as `Transport.request` does. */
  async request(
    to: Endpoint,
    message: Buffer,
    timeoutMs: number,
    { key, connected }: ExchangeOptions = {},
  ): Promise<StreamMessage | undefined> {
    const frame = this.seal(message, key);
    const { clock } = this.#context;
    const staleAt = clock.now() + timeoutMs + STREAM_TIMEOUT_MS;
    const replyFrame = await this.#transport.request(to, frame, timeoutMs, connected);
    if (clock.now() > staleAt)
      throw new TsagentError(
        "TIMEOUT",
        `the reply from ${formatEndpoint(to)} went stale while we were paused`,
      );
    const reply = replyFrame && (await this.#read(replyFrame));
    if (reply?.kind !== "error") return reply;
    const why = `${formatEndpoint(to)} answered ${JSON.stringify(reply.body.Error.slice(0, MAX_ERROR_LENGTH))}`;
    throw /crypt|key mismatch/i.test(why) ? keyMismatch(why) : new TsagentError("JOIN_REFUSED", why);
  }

  async pushPull(
    to: Endpoint,
    ours: PoolState,
    { timeoutMs = STREAM_TIMEOUT_MS, ...options }: ExchangeOptions = {},
  ): Promise<PoolState> {
    const reply = await this.request(
      to,
      await encodePoolState(ours, this.pause, this.codec),
      timeoutMs,
      options,
    );
    if (reply?.kind === "pushPull") return reply.state;
    const why = `${formatEndpoint(to)} did not answer as a member would: is that the gossip port (8301 by default)?`;
    throw new TsagentError("JOIN_FAILED", why);
  }

  /** Reads a peer's view of the pool and leaves no trace in it. */
  peek(to: Endpoint, options?: ExchangeOptions): Promise<PoolState> {
    return this.pushPull(to, NOTHING, options);
  }

  async #answer(
    frame: Buffer,
    handlers: MessageHandlers,
    stream?: InboundStream,
  ): Promise<Buffer | undefined> {
    let reply: Buffer | undefined;
    try {
      reply = await handlers.stream(await this.#read(frame), stream);
    } catch (error) {
      // A peer that dials us as we leave has sent nothing wrong.
      if (!hasCode(error, "CLOSED")) this.drop(error);
      reply = messages.encode("error", { Error: messageOf(error) });
    }
    return reply && this.seal(reply);
  }

  #read(frame: Buffer): Promise<StreamMessage> {
    this.#context.counters.add("gossip_bytes_received", frame.length);
    return decodeStream(this.envelope.openFrame(frame), this.pause, this.drop, this.codec, this.knows);
  }

  #counted(bytes: Buffer): Buffer {
    this.#context.counters.add("gossip_bytes_sent", bytes.length);
    return bytes;
  }
}
