import type { Cancel, Clock } from "../../runtime/clock.js";
import type { GossipTimings } from "../timings.js";
import { confirmationsWanted, suspicionTimeoutMs } from "./formulas.js";
import type { Peer } from "./peer-table.js";

interface Suspicion {
  readonly startedAt: number;
  readonly members: number;
  readonly accusers: Set<string>;
  cancel?: Cancel;
}

/** Lifeguard's suspicion timers: each further accuser shortens the suspect's time to refute. */
export class Suspicions {
  readonly #clock: Clock;
  readonly #timings: GossipTimings;
  readonly #onDue: (peer: Peer, stillOpen: () => boolean) => void;
  readonly #open = new Map<Peer, Suspicion>();

  /** `onDue` is called one probe timeout early, which leaves time for a last ping. */
  constructor(clock: Clock, timings: GossipTimings, onDue: (peer: Peer, stillOpen: () => boolean) => void) {
    this.#clock = clock;
    this.#timings = timings;
    this.#onDue = onDue;
  }

  peers(): Peer[] {
    return [...this.#open.keys()];
  }

  /** Whether the accusation was news, and so is worth passing on. */
  accuse(peer: Peer, accuser: string, members: number): boolean {
    const suspicion = this.#open.get(peer) ?? { startedAt: this.#clock.now(), members, accusers: new Set() };
    const { accusers } = suspicion;
    if (accusers.has(accuser) || accusers.size > confirmationsWanted(this.#timings, suspicion.members))
      return false;
    accusers.add(accuser);
    this.#open.set(peer, suspicion);

    const timeoutMs = suspicionTimeoutMs(this.#timings, suspicion.members, accusers.size - 1);
    const dueAt = suspicion.startedAt + timeoutMs - this.#timings.probeTimeoutMs;
    suspicion.cancel?.();
    suspicion.cancel = this.#clock.after(dueAt - this.#clock.now(), () =>
      this.#onDue(peer, () => this.#open.get(peer) === suspicion),
    );
    return true;
  }

  close(peer: Peer): void {
    this.#open.get(peer)?.cancel?.();
    this.#open.delete(peer);
  }
}
