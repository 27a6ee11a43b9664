import type { ByteFields } from "../codec/msgpack.js";

export interface CallOptions {
  signal?: AbortSignal;
  /** Whether the call may be sent again when we cannot tell if a server carried it out. */
  idempotent?: boolean;
  /** Where the reply holds bytes. */
  byteFields?: ByteFields;
  /** The wait for one attempt's reply. The default allows for a blocking query's `MaxQueryTime`. */
  timeoutMs?: number;
  /** False leaves retrying to the caller. A failed server is still moved to the back of the list. */
  retry?: boolean;
}

/**
 * Sends `args`, whose keys are Go's field names, to some server. A failure is a TsagentError: NO_SERVERS,
 * NO_LEADER, RATE_LIMITED, PERMISSION_DENIED, TOKEN_NOT_FOUND, SERVER_ERROR, CONNECTION_FAILED, TLS_FAILED,
 * TIMEOUT, MALFORMED, LIMIT_EXCEEDED, ABORTED or CLOSED. A server's own error keeps its text as the message.
 */
export interface Caller {
  call<Reply = unknown>(method: string, args: object, options?: CallOptions): Promise<Reply>;
}

export interface Server {
  readonly name: string;
  readonly host: string;
  /** The RPC port. */
  readonly port: number;
  /** The server's `use_tls` tag. */
  readonly useTls: boolean;
}
