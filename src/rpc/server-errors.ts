// The one place that reads the servers' errors. They cross the wire as text, which each forwarding server wraps.
import { type ErrorCode, hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import { Failure, type Fate } from "./failure.js";

const LEADER_RATE_LIMIT = /rate limit exceeded for operation that can only be performed by the leader/;

/** The code of an error, and whether the call may be tried again. The first match counts. */
const FAILURES: [RegExp, ErrorCode, Fate][] = [
  [/Permission denied/, "PERMISSION_DENIED", "final"],
  [/ACL not found/, "TOKEN_NOT_FOUND", "final"],
  [/No cluster leader|Raft leader not found|Not ready to serve consistent reads/, "NO_LEADER", "declined"],
  [/node is not the leader|leadership transfer in progress/, "NO_LEADER", "declined"],
  [/leadership lost while committing log|raft is already shutdown/, "NO_LEADER", "unknown"],
  // An operator is shedding load, and no other server could do it instead.
  [LEADER_RATE_LIMIT, "RATE_LIMITED", "final"],
  [/try again later/, "RATE_LIMITED", "declined"],
  [/failed to get conn|failed to start stream|resubmit call for rechunking/, "SERVER_ERROR", "declined"],
  [
    /^rpc error making call(:.*)?: ((unexpected )?EOF|stream closed|session shutdown|connection reset)$/,
    "SERVER_ERROR",
    "unknown",
  ],
];

/** The errors that a caller acts on, beyond their code. */
const MEANINGS = {
  "ACLs are off": /ACL support disabled/,
  "no such datacenter": /No path to datacenter/,
  "no such prepared query": /Query not found/,
  // Older servers do not say "Permission denied" to a keyring request.
  "keyring denied": /keyring denied (by|due to) ACLs$/,
  "entry has changed or gone": /index is stale|Missing (service|node) registration/,
  // Since Consul 2.0, in `vetServiceTxnOp`.
  "service ID has another name": /service name .*does not match/,
  // The answer to removing what is not there, if the token may not write the whole node.
  "entry is already gone": /Unknown (service|check)/,
  "node cannot hold a session yet": /Missing (check|node)|in critical state/,
  "session has ended": /invalid session/,
  "ACLs were bootstrapped": /ACL bootstrap no longer allowed/,
  // In `AutoConfig.InitialConfiguration`, which has made the agent's token by then.
  "no certificate for the grant": /Failed to (sign CSR|lookup the CA roots)/i,
  "forwarding failed": /^rpc error.*(EOF|conn|stream|shutdown)/,
};

/** For the error of a call, of a stream, or of one operation in a transaction. */
export function serverFailure(text: string): Failure {
  const [, code = "SERVER_ERROR", fate = "final"] = FAILURES.find(([pattern]) => pattern.test(text)) ?? [];
  return new Failure(fate, new TsagentError(code, text));
}

export function means(error: unknown, ...meanings: (keyof typeof MEANINGS)[]): boolean {
  return (
    hasCode(error, "SERVER_ERROR") && meanings.some((meaning) => MEANINGS[meaning].test(messageOf(error)))
  );
}

/** The servers' verdict on the token, as opposed to trouble in reaching a leader. */
export function isRefusal(error: unknown): error is TsagentError {
  return hasCode(error, "PERMISSION_DENIED", "TOKEN_NOT_FOUND");
}

export function isLeaderRateLimit(error: unknown): boolean {
  return hasCode(error, "RATE_LIMITED") && LEADER_RATE_LIMIT.test(error.message);
}

/** The servers word a missing policy, role or token as they do a caller's unknown token, with this before it. */
export function isMissingAclItem(error: unknown): boolean {
  return hasCode(error, "TOKEN_NOT_FOUND") && /does not exist: ACL not found/.test(error.message);
}
