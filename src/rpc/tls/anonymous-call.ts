import type { ByteFields } from "../../codec/msgpack.js";
import { formatEndpoint } from "../../runtime/address.js";
import type { Clock } from "../../runtime/clock.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { waitFor } from "../../runtime/wait.js";
import type { Server } from "../caller.js";
import { openLink } from "../link.js";
import { encodeRequest, ReplyReader } from "../messages.js";
import { isRefusal, serverFailure } from "../server-errors.js";
import type { TlsCredentials } from "./credentials.js";

/** Longer than a server holds a call while it has no leader. */
const TIMEOUT_MS = 10_000;

export type NamedEndpoint = Pick<Server, "name" | "host" | "port">;

export interface AnonymousRoute {
  credentials: TlsCredentials;
  localAddress?: string;
  signal?: AbortSignal;
}

export interface AnonymousCall extends AnonymousRoute {
  method: "AutoEncrypt.Sign" | "AutoConfig.InitialConfiguration";
  args: object;
  byteFields?: ByteFields;
  /** Whether no other server may be asked after this failure. A refusal always ends the call. */
  isFinal?(error: unknown): boolean;
}

/** One of the two calls that servers take from a client without a certificate. It asks each server in turn. */
export async function callAnonymously<Result>(
  clock: Clock,
  servers: readonly NamedEndpoint[],
  call: AnonymousCall,
  readReply: (reply: unknown) => Result,
): Promise<Result> {
  let failure: unknown = new TsagentError("NO_SERVERS", "No known Consul servers");
  for (const server of servers) {
    try {
      return readReply(await callOne(clock, server, call));
    } catch (error) {
      if (call.signal?.aborted || isRefusal(error) || call.isFinal?.(error)) throw error;
      failure = error;
    }
  }
  throw failure;
}

function callOne(clock: Clock, server: NamedEndpoint, call: AnonymousCall): Promise<unknown> {
  const { method, args, byteFields, credentials, localAddress, signal } = call;
  return waitFor<unknown>((resolve, reject) => {
    const fail = (code: TsagentError["code"], why: string): void =>
      reject(new TsagentError(code, `RPC to ${server.name} (${formatEndpoint(server)}): ${why}`));
    const request = encodeRequest(method, args);
    const reader = new ReplyReader(byteFields);
    let wasSent = false;
    const link = openLink(
      server,
      { tls: credentials.anonymousSecurer(), localAddress },
      {
        opened() {
          wasSent = true;
          link.write(request);
        },
        lost: (error) => fail(error.code, error.message),
        data(chunk) {
          try {
            const reply = reader.push(chunk);
            if (reply?.error) reject(serverFailure(reply.error).error);
            else if (reply) resolve(reply.value);
          } catch (error) {
            fail("MALFORMED", messageOf(error));
          }
        },
      },
    );
    const cancelTimer = clock.after(TIMEOUT_MS, () =>
      wasSent ? fail("TIMEOUT", `no reply to ${method}`) : fail("CONNECTION_FAILED", "connecting timed out"),
    );
    return () => {
      cancelTimer();
      link.close();
    };
  }, signal);
}
