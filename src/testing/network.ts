import { ConnectionRefusedError, type Transport, type TransportHandlers } from "../gossip/transport.js";
import { FrameReader } from "../gossip/wire/frame-reader.js";
import { type Endpoint, formatEndpoint } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";

/** Who is at each port. Ports are unique across the cluster, so the host of an address plays no part. */
export type Network = Map<number, MemoryTransport>;

/**
 * One member's gossip port, which takes no part in lifelines. Nothing is lost, and all arrives before any timer can
 * fire, so that no probe times out on a busy machine.
 */
export class MemoryTransport implements Transport {
  readonly port: number;
  /** It can still send, but hears nothing. */
  isDeaf = false;
  readonly #network: Network;
  readonly #address: Endpoint;
  #handlers: TransportHandlers | undefined;

  constructor(network: Network, address: Endpoint) {
    this.#network = network;
    this.#address = address;
    this.port = address.port;
    network.set(address.port, this);
  }

  listen(handlers: TransportHandlers): void {
    this.#handlers = handlers;
  }

  send(to: Endpoint, packet: Buffer): void {
    if (this.#handlers) queueMicrotask(() => this.#handlersAt(to)?.packet(packet, this.#address));
  }

  async request(to: Endpoint, frame: Buffer): Promise<Buffer | undefined> {
    await Promise.resolve();
    if (!this.#handlers) throw new TsagentError("CLOSED", "gossip has stopped");
    const peer = this.#handlersAt(to);
    if (!peer)
      throw new ConnectionRefusedError("CONNECTION_FAILED", `${formatEndpoint(to)}: connection refused`);
    const reply = await peer.stream(new FrameReader().push(frame)!);
    return reply && new FrameReader().push(reply);
  }

  async sourceFor(): Promise<string> {
    return this.#address.host;
  }

  async close(): Promise<void> {
    this.#handlers = undefined;
    if (this.#network.get(this.port) === this) this.#network.delete(this.port);
  }

  #handlersAt({ port }: Endpoint): TransportHandlers | undefined {
    const peer = this.#network.get(port);
    return peer && !peer.isDeaf ? peer.#handlers : undefined;
  }
}
