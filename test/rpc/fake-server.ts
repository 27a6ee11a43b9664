import { ValueScanner } from "../../src/codec/msgpack-scan.js";
import { decode, encode } from "../../src/codec/msgpack.js";
import type { Link, LinkEvents } from "../../src/rpc/link.js";
import { encodeFrame, Flag, FrameParser, FrameType } from "../../src/rpc/yamux/frames.js";
import { TsagentError } from "../../src/runtime/errors.js";

export const frame = (type: number, flags: number, streamId: number, body: number | Buffer = 0) =>
  typeof body === "number"
    ? encodeFrame({ type, flags, streamId, length: body })
    : encodeFrame({ type, flags, streamId, length: body.length }, body);

export const replyBytes = (value: unknown, error = "") =>
  Buffer.concat([encode({ ServiceMethod: "Any.Method", Seq: 0, Error: error }), encode(value)]);

export interface FakeCall {
  method: string;
  args;
  streamId: number;
  reply(value: unknown): void;
  fail(error: string): void;
  sendRaw(bytes: Buffer): void;
  closeStream(): void;
  hangUp(): void;
}

/** A server in memory, for the faults that a real one cannot be made to show on a virtual clock. */
export class FakeServer {
  readonly host = "192.0.2.1";
  readonly port = 8300;
  readonly useTls = false;
  readonly calls: FakeCall[] = [];
  mode: "up" | "refusing" | "swallowing" = "up";
  onCall = (call: FakeCall) => call.reply(this.name);
  openLinks = 0;
  resets = 0;

  constructor(readonly name: string) {}

  dial(events: LinkEvents): Link {
    let open = true;
    const later = (action: () => void) => queueMicrotask(() => open && action());
    const send = (bytes: Buffer) => later(() => events.data(bytes));
    const close = () => {
      if (open) this.openLinks--;
      open = false;
    };
    const lose = (reason: string) =>
      later(() => {
        close();
        events.lost(new TsagentError("CONNECTION_FAILED", reason));
      });
    const requests = new Map<number, Buffer>();
    const parser = new FrameParser({
      begin({ type, flags, streamId, length }) {
        if (!(flags & Flag.syn)) return;
        send(type === FrameType.ping ? frame(type, Flag.ack, 0, length) : frame(1, Flag.ack, streamId));
      },
      payload: ({ streamId }, part) => {
        const bytes = Buffer.concat([requests.get(streamId) ?? Buffer.alloc(0), part]);
        const header = decode(bytes);
        requests.set(streamId, bytes);
        if (new ValueScanner(header.end).scan(bytes) === undefined) return;
        requests.delete(streamId);
        const sendRaw = (raw: Buffer) => send(frame(FrameType.data, 0, streamId, raw));
        const call: FakeCall = {
          method: (header.value as { ServiceMethod: string }).ServiceMethod,
          args: decode(bytes, header.end).value,
          streamId,
          sendRaw,
          reply: (value) => sendRaw(replyBytes(value)),
          fail: (error) => sendRaw(replyBytes({}, error)),
          closeStream: () => send(frame(FrameType.windowUpdate, Flag.fin, streamId)),
          hangUp: () => lose("closed by the server"),
        };
        this.calls.push(call);
        this.onCall(call);
      },
      end() {},
    });
    this.openLinks++;
    if (this.mode === "refusing") lose("ECONNREFUSED");
    else later(() => events.opened());
    return {
      write: (bytes) => void (open && this.mode === "up" && parser.push(bytes)),
      reset: () => {
        this.resets++;
        close();
      },
      close,
    };
  }
}
