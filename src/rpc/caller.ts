import type { ByteFields } from "../codec/msgpack.js";
import type { ArgsOf, Method, ReplyOf } from "./methods.js";
import type { ServiceHealth } from "./types.js";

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
  /** Ask this server and no other, once. */
  server?: Server;
}

/**
 * Sends `args`, whose keys are Go's field names, to some server. A failure is a TsagentError: NO_SERVERS,
 * NO_LEADER, RATE_LIMITED, PERMISSION_DENIED, TOKEN_NOT_FOUND, SERVER_ERROR, CONNECTION_FAILED, TLS_FAILED,
 * TIMEOUT, MALFORMED, LIMIT_EXCEEDED, ABORTED or CLOSED. A server's own error keeps its text as the message.
 */
export interface Caller {
  call<M extends Method>(method: M, args: ArgsOf<M>, options?: CallOptions): Promise<ReplyOf<M>>;
}

export interface Server {
  readonly name: string;
  readonly host: string;
  /** The RPC port. */
  readonly port: number;
  /** The server's `use_tls` tag. */
  readonly useTls: boolean;
  /** Whether its version streams service health unless that is turned off. */
  readonly streams?: boolean;
}

/** A request for the stream of one service's health. */
export interface Subscription {
  service: string;
  peer?: string;
  datacenter: string;
  token: string;
  /** 0 asks for a snapshot. From any other index the server resumes, or announces a new snapshot. */
  index: number;
}

export type HealthEvent =
  | { type: "new snapshot" }
  | { type: "end of snapshot"; index: number }
  | {
      type: "changes";
      index: number;
      registered: ServiceHealth[];
      /** These have only the fields that identify them. */
      deregistered: ServiceHealth[];
      /** The event's size on the wire. */
      bytes: number;
    };
