import { type ErrorCode, TsagentError } from "../runtime/errors.js";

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

/** Errors cross the wire as text, which each forwarding server wraps. The first match counts. */
const SERVER_ERRORS: [RegExp, ErrorCode, Fate][] = [
  [/Permission denied/, "PERMISSION_DENIED", "final"],
  [/ACL not found/, "TOKEN_NOT_FOUND", "final"],
  [/No cluster leader|Raft leader not found|Not ready to serve consistent reads/, "NO_LEADER", "declined"],
  [/node is not the leader|leadership transfer in progress/, "NO_LEADER", "declined"],
  [/leadership lost while committing log|raft is already shutdown/, "NO_LEADER", "unknown"],
  [/try again later/, "RATE_LIMITED", "declined"],
  [/failed to get conn|failed to start stream|resubmit call for rechunking/, "SERVER_ERROR", "declined"],
  [
    /^rpc error making call(:.*)?: ((unexpected )?EOF|stream closed|session shutdown|connection reset)$/,
    "SERVER_ERROR",
    "unknown",
  ],
];

export function serverFailure(text: string): Failure {
  const [, code = "SERVER_ERROR", fate = "final"] =
    SERVER_ERRORS.find(([pattern]) => pattern.test(text)) ?? [];
  return new Failure(fate, new TsagentError(code, text));
}
