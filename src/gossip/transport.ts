import type { Endpoint } from "../runtime/address.js";

export interface TransportHandlers {
  packet(bytes: Buffer, from: Endpoint): void;
  /** Resolves with the reply, if there is one. Never rejects. */
  stream(frame: Buffer): Promise<Buffer | undefined>;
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
  request(to: Endpoint, frame: Buffer, timeoutMs: number): Promise<Buffer | undefined>;
  /** The local IP from which packets to `to` would leave, if there is a route. Sends nothing. */
  sourceFor(to: Endpoint): Promise<string | undefined>;
  close(): Promise<void>;
}
