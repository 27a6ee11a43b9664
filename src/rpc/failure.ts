import type { TsagentError } from "../runtime/errors.js";

/** What became of one attempt at a call, which decides whether there may be another. */
export type Fate =
  /** Asking again would change nothing. */
  | "final"
  /** We could not connect, so nothing was sent. */
  | "unreachable"
  /** The server did not carry it out, but it or another may do so soon. */
  | "declined"
  /** It may or may not have been carried out. */
  | "unknown";

/** Stays inside this folder: callers get the `error`. */
export class Failure {
  constructor(
    readonly fate: Fate,
    readonly error: TsagentError,
  ) {}
}
