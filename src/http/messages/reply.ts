import type { ServerResponse } from "node:http";
import { TooLargeError } from "../../catalog/validate.js";
import { OVER_OWN_RATE } from "../../rpc/rate-limit.js";
import { isLeaderRateLimit } from "../../rpc/server-errors.js";
import { type ErrorCode, hasCode, messageOf, TsagentError } from "../../runtime/errors.js";
import { merge } from "../../runtime/merge.js";
import { compressed } from "./gzip.js";
import { parseJson, stringifyJson } from "./json.js";

export type Headers = Record<string, string>;

/** An answer. With neither `json` nor `text` it has no body. */
export interface Reply {
  readonly status?: number;
  readonly headers?: Headers;
  readonly json?: unknown;
  readonly text?: string | Buffer;
  /** Writes a streamed answer itself. Until it has sent the headers, it may throw to refuse the request. */
  readonly stream?: (response: ServerResponse, sendHead: () => void) => void;
}

/** A value for `Reply.json` that is already JSON. */
export class EncodedJson {
  constructor(readonly bytes: Buffer) {}
}

export const EMPTY: Reply = {};

/** A refusal whose status is Consul's for that route. */
export class HttpError extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly headers?: Headers,
  ) {
    super(message);
  }
}

/** Any other code gives a 500, which is the only status that Consul's clients retry. */
const STATUS_BY_CODE: Partial<Record<ErrorCode, number>> = {
  INVALID_ARGUMENT: 400,
  UNSUPPORTED: 400,
  PERMISSION_DENIED: 403,
  TOKEN_NOT_FOUND: 403,
  NOT_FOUND: 404,
  LIMIT_EXCEEDED: 429,
  RATE_LIMITED: 429,
};

export function errorReply(error: unknown): Reply {
  if (error instanceof HttpError)
    return { status: error.status, headers: error.headers, text: error.message };
  return { status: statusOf(error), text: messageOf(error) };
}

function statusOf(error: unknown): number {
  if (error instanceof TooLargeError) return 413;
  if (isLeaderRateLimit(error)) return 503;
  return (error instanceof TsagentError && STATUS_BY_CODE[error.code]) || 500;
}

/** Adds the prefix that Consul's client gives a server's error, because callers compare the whole text. */
export function throwAsRelayed(error: unknown): never {
  if (!hasCode(error, "SERVER_ERROR", "NO_LEADER", "RATE_LIMITED", "PERMISSION_DENIED", "TOKEN_NOT_FOUND"))
    throw error;
  if (error.message === OVER_OWN_RATE) throw error;
  throw new HttpError(statusOf(error), `rpc error making call: ${error.message}`);
}

export const PLAIN_TEXT = "text/plain; charset=utf-8";

function encodeJson(json: unknown, pretty: boolean): string | Buffer {
  if (!pretty) return json instanceof EncodedJson ? json.bytes : stringifyJson(json);
  return `${stringifyJson(json instanceof EncodedJson ? parseJson(String(json.bytes)) : json, true)}\n`;
}

export function send(response: ServerResponse, reply: Reply, common: Headers, pretty: boolean): void {
  const headers: Headers = merge(common, reply.headers);
  if (reply.stream) return reply.stream(response, () => response.writeHead(200, headers).flushHeaders());
  let body = reply.text;
  if (reply.json !== undefined) {
    body = encodeJson(reply.json, pretty);
    headers["Content-Type"] = "application/json";
  } else if (body !== undefined) {
    headers["Content-Type"] ??= PLAIN_TEXT;
  }
  let size = body === undefined ? 0 : Buffer.byteLength(body);
  const gzipped = body && compressed(response.req, body, size);
  if (gzipped) {
    body = gzipped;
    size = gzipped.length;
    headers["Content-Encoding"] = "gzip";
    headers.Vary = headers.Vary ? `${headers.Vary}, Accept-Encoding` : "Accept-Encoding";
  }
  headers["Content-Length"] = String(size);
  response.writeHead(reply.status ?? 200, headers).end(body);
}
