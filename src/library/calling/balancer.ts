import type { Clock } from "../../runtime/clock.js";
import type { Random } from "../../runtime/random.js";
import type { Instance } from "../types/data.js";
import type { AttemptOutcome } from "../types/observing.js";

/** An instance that cannot be reached is set aside at once. One that can be gets this many failures in a row. */
const FAILURES_TO_SET_ASIDE = 3;
const FIRST_ASIDE_MS = 1_000;
const MAX_ASIDE_MS = 30_000;

/** An instance, with what this caller has seen of it. It lasts while the instance is listed at one address. */
export interface Backend {
  instance: Instance;
  inFlight: number;
  failuresInARow: number;
  timesAside: number;
  asideUntil: number;
}

/** Chooses among the instances of one service. */
export class Balancer {
  readonly #clock: Clock;
  readonly #random: Random;
  #backends: Backend[] = [];

  constructor(clock: Clock, random: Random) {
    this.#clock = clock;
    this.#random = random;
  }

  update(instances: readonly Instance[]): void {
    const known = new Map(this.#backends.map((backend) => [keyOf(backend.instance), backend]));
    this.#backends = instances.map((instance) => {
      const backend = known.get(keyOf(instance));
      if (backend) return Object.assign(backend, { instance });
      return { instance, inFlight: 0, failuresInARow: 0, timesAside: 0, asideUntil: -Infinity };
    });
  }

  /**
   * Draws two by weight and takes the less busy. Always taking the least busy of all would ignore the weights
   * of idle instances. Those that are set aside are used only when no other is left.
   */
  pick(excluded?: readonly Backend[]): Backend | undefined {
    const now = this.#clock.now();
    const allowed = excluded
      ? this.#backends.filter((backend) => !excluded.includes(backend))
      : this.#backends;
    const trusted = allowed.filter(({ asideUntil }) => asideUntil <= now);
    const candidates = trusted.length > 0 ? trusted : allowed;
    const first = this.#draw(candidates);
    if (!first || first.inFlight === 0) return first;
    const second = this.#draw(candidates.filter((backend) => backend !== first));
    return second && loadOf(second) < loadOf(first) ? second : first;
  }

  isAside({ asideUntil }: Backend): boolean {
    return asideUntil > this.#clock.now();
  }

  /** Returns whether this outcome has set the instance aside. `wasAside` is how it stood when it was picked. */
  note(backend: Backend, outcome: AttemptOutcome, wasAside = false): boolean {
    if (outcome === "answered") {
      backend.failuresInARow = 0;
      // An answer to a last resort shows that the instance is back. A late one to an earlier request does not.
      if (wasAside) backend.asideUntil = -Infinity;
      if (backend.timesAside > 0 && !this.isAside(backend)) backend.timesAside = 0;
      return false;
    }
    // Requests that were in flight together fail together, which is one event.
    if (outcome === "abandoned" || this.isAside(backend)) return false;
    backend.failuresInARow++;
    if (outcome === "failed" && (backend.failuresInARow < FAILURES_TO_SET_ASIDE || !this.#canSpareOne()))
      return false;
    const asideMs = Math.min(FIRST_ASIDE_MS * 2 ** backend.timesAside++, MAX_ASIDE_MS);
    backend.asideUntil = this.#clock.now() + asideMs;
    return true;
  }

  /** If most instances fail, the cause may be overload, and the few that are left would be the next. */
  #canSpareOne(): boolean {
    const aside = this.#backends.filter((backend) => this.isAside(backend)).length;
    return aside + 1 <= Math.ceil(this.#backends.length / 2) && this.#backends.length > 1;
  }

  #draw(candidates: Backend[]): Backend | undefined {
    const total = candidates.reduce((sum, { instance }) => sum + instance.weight, 0);
    if (total === 0) return candidates[Math.floor(this.#random() * candidates.length)];
    let point = this.#random() * total;
    return candidates.find(({ instance }) => (point -= instance.weight) < 0);
  }
}

function keyOf({ node, id, address, port }: Instance): string {
  return JSON.stringify([node, id, address, port]);
}

/** With the new request counted. Otherwise an idle instance would always win, however small its weight. */
function loadOf({ inFlight, instance }: Backend): number {
  return instance.weight > 0 ? (inFlight + 1) / instance.weight : Infinity;
}
