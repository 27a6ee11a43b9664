import type { Line, LineEnding, LineEvents } from "../../src/gossip/transport.js";
import type { Host, Network } from "./network.js";

const LOCAL_PORT = 40_000;
const RETRANSMIT_MS = 1_000;
/** After this many, the kernel gives a segment up. */
const RETRANSMITS = 60;

/** A lifeline's TCP connection. What is sent on it arrives in order, and waits out a short partition. */
export class SimLine implements Line {
  readonly holder: Host | undefined;
  /** The request, as anyone on the path could record it. */
  frame: Buffer | undefined;
  readonly #network: Network;
  readonly #events: LineEvents;
  readonly #inFlight: (() => void)[] = [];
  #memberIsOpen = true;
  #holderIsOpen = true;
  #ended: ((how: LineEnding) => void) | undefined;

  constructor(
    network: Network,
    readonly member: Host,
    holderIp: string,
    events: LineEvents,
  ) {
    this.#network = network;
    this.#events = events;
    this.holder = network.hosts.get(holderIp);
    network.lines.add(this);
    network.clock.after(network.streamDelayMs(), () => {
      const accepts =
        this.holder?.handlers && !this.holder.backlogged && network.connects(member.ip, holderIp);
      if (accepts) member.deliver(() => this.#memberIsOpen && events.connected(LOCAL_PORT));
      else this.cut("broken");
    });
  }

  write(bytes: Uint8Array) {
    const frame = (this.frame = Buffer.from(bytes));
    const hangUp = () => this.closeAt(this.holder!, "closed");
    const stream = {
      remotePort: this.member.proxied ? LOCAL_PORT + 1 : LOCAL_PORT,
      hold: (ended) => {
        this.#ended = ended;
        return hangUp;
      },
    };
    this.#send(() =>
      this.holder!.deliver(async () => {
        if (this.#holderIsOpen) await this.holder!.handlers?.stream(frame, stream);
        if (!this.#ended) hangUp();
      }),
    );
  }

  release() {
    this.closeAt(this.member, "released");
  }

  /** `host` closes its end, if it has one. */
  closeAt(host: Host, how: LineEnding) {
    if (host === this.member && this.#memberIsOpen) {
      this.#memberIsOpen = false;
      this.#send(() => this.#endAtHolder(how));
    } else if (host === this.holder && this.#holderIsOpen) {
      this.#holderIsOpen = false;
      this.#send(() => this.#endAtMember());
    }
  }

  /** Something on the path ends it, towards both sides. */
  cut(how: "closed" | "broken") {
    this.#endAtHolder(how);
    this.#endAtMember();
  }

  #endAtHolder(how: LineEnding) {
    this.#network.lines.delete(this);
    this.holder?.deliver(() => {
      if (!this.#holderIsOpen) return;
      this.#holderIsOpen = false;
      this.#ended?.(how);
    });
  }

  #endAtMember() {
    this.#network.lines.delete(this);
    this.member.deliver(() => {
      if (!this.#memberIsOpen) return;
      this.#memberIsOpen = false;
      this.#events.closed();
    });
  }

  #send(arrive: () => void) {
    const network = this.#network;
    const attempt = (left: number) => {
      if (this.holder && network.connects(this.member.ip, this.holder.ip)) this.#inFlight.shift()!();
      else if (left > 0) network.clock.after(RETRANSMIT_MS, () => attempt(left - 1));
      else this.cut("broken");
    };
    this.#inFlight.push(arrive);
    network.clock.after(network.streamDelayMs(), () => attempt(RETRANSMITS));
  }
}
