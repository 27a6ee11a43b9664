import type { IncomingMessage, ServerResponse } from "node:http";
import { parseDuration } from "../../codec/duration.js";
import { REQUEST_BODY } from "../../input/definitions.js";
import type { Reader } from "../../input/shape.js";
import type { Uint64 } from "../../rpc/types.js";
import { hasCode } from "../../runtime/errors.js";
import { parseGoBoolean } from "../../codec/go-boolean.js";
import { hangUpSignal } from "../serving/hang-up.js";
import { parseJson } from "./json.js";
import { HttpError } from "./reply.js";

const NO_PARAMETERS = new URLSearchParams();
const NO_BYTES = Buffer.alloc(0);
const BEARER = /^bearer +(\S+)/i;

/** One request, as a route sees it. */
export class ApiRequest {
  readonly query: URLSearchParams;
  /** Read beforehand, and only for a route that declares a body. */
  bytes: Buffer = NO_BYTES;
  readonly #response: ServerResponse;
  #signal: AbortSignal | undefined;

  constructor(
    readonly message: IncomingMessage,
    response: ServerResponse,
    /** What the `*` in the route's path stood for. */
    readonly argument: string,
    search: string,
  ) {
    this.#response = response;
    this.query = search === "" ? NO_PARAMETERS : new URLSearchParams(search);
  }

  /** The caller's own token. Undefined leaves the agent to use its default. */
  get token(): string | undefined {
    const { headers } = this.message;
    const header = headers["x-consul-token"] as string | undefined;
    return this.text("token") ?? (header || BEARER.exec(headers.authorization ?? "")?.[1]);
  }

  /** Fires when the caller hangs up. Made on first use, because most requests never wait. */
  get signal(): AbortSignal {
    this.#signal ??= hangUpSignal(this.message.socket, this.#response);
    return this.#signal;
  }

  /** For flags whose value Consul ignores: `?stale=false` asks for a stale read too. */
  has(name: string): boolean {
    return this.query.has(name);
  }

  /** An empty value counts as none. */
  text(name: string): string | undefined {
    return this.query.get(name) || undefined;
  }

  /** For flags whose value is a Go boolean. A flag with no value is true. */
  flag(name: string, invalid = `Invalid value for ?${name}`): boolean {
    const value = this.query.get(name);
    const flag = value !== null && (value === "" || parseGoBoolean(value));
    if (flag === undefined) throw new HttpError(400, invalid);
    return flag;
  }

  uint64(name: string, invalid = `Invalid value for ?${name}: expected a whole number`): Uint64 | undefined {
    const value = this.query.get(name);
    if (value === null) return undefined;
    if (!/^\d{1,20}$/.test(value) || BigInt(value) >= 2n ** 64n) throw new HttpError(400, invalid);
    return Number.isSafeInteger(Number(value)) ? Number(value) : BigInt(value);
  }

  durationMs(name: string, invalid: string): number | undefined {
    const value = this.text(name);
    try {
      return value === undefined ? undefined : parseDuration(value);
    } catch {
      throw new HttpError(400, invalid);
    }
  }

  /** The JSON body, checked by `reader`. `ifEmpty` makes the body optional. */
  body<T>(reader: Reader<T>, ifEmpty?: T): T {
    if (ifEmpty !== undefined && this.bytes.length === 0) return ifEmpty;
    try {
      return reader(parseJson(this.bytes.toString().replace(/^\uFEFF/, "")), REQUEST_BODY);
    } catch (error) {
      if (!hasCode(error, "INVALID_ARGUMENT")) throw error;
      throw new HttpError(400, `Request decode failed: ${error.message}`);
    }
  }
}
