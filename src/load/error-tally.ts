import type { Counters } from "../runtime/counters.js";
import type { LogFields, Logger } from "../runtime/logger.js";

export interface ErrorKind {
  what: string;
  count: number;
  /** The cause of the first one. */
  example?: string;
}

/** Faults that an agent counts, and logs only for debugging. */
const SILENT_FAULTS = [
  "gossip_broadcasts_dropped",
  "gossip_handler_errors",
  "gossip_malformed",
  "gossip_send_errors",
  "gossip_socket_errors",
  "gossip_streams_refused",
  "gossip_undecryptable",
];

/** The log of all the agents together, kept as a count for each kind of warning. Messages are literals, so kinds are few. */
export class ErrorTally implements Logger {
  readonly #logged = new Map<string, ErrorKind>();
  /** By the name of the counter. */
  readonly #firstCauses = new Map<string, string | undefined>();

  constructor(private readonly counters: Counters) {}

  debug({ counter, error }: LogFields): void {
    if (typeof counter === "string" && !this.#firstCauses.has(counter))
      this.#firstCauses.set(counter, error?.toString());
  }

  info(): void {}

  warn(fields: LogFields, message: string): void {
    const isOurFlip = "check" in fields && Object.keys(fields).length === 1;
    if (!isOurFlip) this.error(fields, message);
  }

  error({ reason, error }: LogFields, what: string): void {
    const kind = this.#logged.get(what) ?? { what, count: 0, example: (reason ?? error)?.toString() };
    kind.count++;
    this.#logged.set(what, kind);
  }

  get total(): number {
    return this.kinds().reduce((sum, { count }) => sum + count, 0);
  }

  /** The commonest first. */
  kinds(): ErrorKind[] {
    const silent = SILENT_FAULTS.map((what) => ({
      what,
      count: this.counters.get(what),
      example: this.#firstCauses.get(what),
    }));
    return [...this.#logged.values(), ...silent]
      .filter(({ count }) => count > 0)
      .sort((a, b) => b.count - a.count);
  }
}
