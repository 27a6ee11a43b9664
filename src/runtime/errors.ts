/** Callers branch on these, so a released code keeps its meaning. */
export type ErrorCode =
  | "INVALID_ARGUMENT"
  | "INVALID_CONFIG"
  | "UNSUPPORTED"
  | "NOT_FOUND"
  | "LIMIT_EXCEEDED"
  | "ADDRESS_IN_USE"
  | "BIND_FAILED"
  | "JOIN_FAILED"
  | "JOIN_REFUSED"
  | "KEY_MISMATCH"
  | "NAME_CONFLICT"
  | "MALFORMED"
  | "NO_SERVERS"
  | "NO_LEADER"
  | "NO_INSTANCES"
  | "RATE_LIMITED"
  | "CONNECTION_FAILED"
  | "TLS_FAILED"
  | "SERVER_ERROR"
  | "PERMISSION_DENIED"
  | "TOKEN_NOT_FOUND"
  | "LOGIN_FAILED"
  | "STORAGE_FAILED"
  | "DATA_DIR_LOCKED"
  | "LOCK_LOST"
  | "WORKER_FAILED"
  | "TIMEOUT"
  | "ABORTED"
  | "CLOSED"
  | "INTERNAL";

const BRAND = Symbol.for("tsagent.error");

export class TsagentError extends Error {
  override readonly name = "TsagentError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
    Object.defineProperty(this, BRAND, { value: true });
  }

  /** Holds across copies of this class, of which each bundle has its own. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    if (this !== TsagentError) return super[Symbol.hasInstance](value);
    return typeof value === "object" && value !== null && BRAND in value;
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is TsagentError {
  return error instanceof TsagentError && codes.includes(error.code);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of one of Node's own errors, such as ENOENT. */
export function errnoOf(error: unknown): string | undefined {
  return (error as { code?: string } | undefined)?.code;
}
