import type { Endpoint } from "../runtime/address.js";
import type { Cancel } from "../runtime/clock.js";
import { TsagentError } from "../runtime/errors.js";

/** The CONNECTION_FAILED in which the peer's host answered that nothing listens on the port. */
export class ConnectionRefusedError extends TsagentError {}

/** Our end of a lifeline that we have dialled. */
export interface Line {
  write(frame: Uint8Array): void;
  /** Closes it with a goodbye, from which the holder concludes nothing. */
  release(): void;
}

export interface LineEvents {
  connected(localPort: number): void;
  /** Also when it never connected. */
  closed(): void;
}

/** `released`: with a goodbye. `closed`: in good order, as after a process's death. `broken`: by a reset or a timeout. */
export type LineEnding = "released" | "closed" | "broken";

export interface InboundStream {
  readonly remotePort: number | undefined;
  /** Keeps the connection open in place of a reply. Returns the function that hangs up, after which `ended` is not called. */
  hold(ended: (how: LineEnding) => void): Cancel;
}

export interface TransportHandlers {
  packet(bytes: Buffer, from: Endpoint): void;
  /** Resolves with the reply, if there is one. Never rejects. */
  stream(frame: Buffer, stream?: InboundStream): Promise<Buffer | undefined>;
}

/** The network as gossip sees it: sockets in production, a model in the simulator. */
export interface Transport {
  readonly port: number;
  listen(handlers: TransportHandlers): void;
  /** Never throws: a datagram that cannot be sent is a lost one. */
  send(to: Endpoint, packet: Buffer): void;
  /**
   * One TCP exchange. Resolves with undefined if the peer hangs up without a reply. Rejects with CONNECTION_FAILED
   * if nothing accepted the connection, and with TIMEOUT if something did and then kept silent.
   */
  request(
    to: Endpoint,
    frame: Buffer,
    timeoutMs: number,
    onConnect?: () => void,
  ): Promise<Buffer | undefined>;
  /** A transport without this takes no part in lifelines. `close` releases those that are open. */
  dialLine?(to: Endpoint, events: LineEvents): Line;
  /** The local IP from which packets to `to` would leave, if there is a route. Sends nothing. */
  sourceFor(to: Endpoint): Promise<string | undefined>;
  close(): Promise<void>;
}
