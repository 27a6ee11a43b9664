import type { IncomingMessage } from "node:http";
import type { ConnectionOptions } from "node:tls";
import { serverFailure } from "../../rpc/server-errors.js";
import type { Clock } from "../../runtime/clock.js";
import { errnoOf, messageOf, TsagentError } from "../../runtime/errors.js";
import { lookupUntil } from "../../runtime/resolver.js";
import { phrase, setting, SettingError } from "../../runtime/setting-error.js";
import { waitFor } from "../../runtime/wait.js";

/** Consul's convention for `ports.https`. */
const DEFAULT_PORT = 8501;
/** A token with hundreds of roles is a tenth of this. */
const MAX_REPLY_BYTES = 1024 * 1024;
const MAX_QUOTED_LENGTH = 300;
/** What a load balancer answers when no server is behind it. */
const PROXY_STATUSES = [502, 503, 504];

/** Takes `host`, `host:port` or an HTTPS URL. Its errors do not quote the address, which may hold a password. */
export function parseLoginAddress(address: string): URL {
  const refuse = (why: string): never => {
    throw new SettingError("INVALID_CONFIG", phrase`${setting("tsagent.login.address")} ${why}`);
  };
  const hasScheme = address.includes("://");
  const withPort = /:\d+$/.test(address) ? address : `${address}:${DEFAULT_PORT}`;
  const text = hasScheme ? address : `https://${withPort}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || url.username || url.password || url.search || (!hasScheme && url.pathname !== "/"))
    return refuse(`must be an address such as https://consul.internal:${DEFAULT_PORT}`);
  if (url.protocol !== "https:") refuse("must be HTTPS, because the JWT and the token travel over it");
  return url;
}

export interface HttpsPost {
  url: URL;
  tls: ConnectionOptions;
  body?: object;
  token?: string;
  localAddress: string | undefined;
  timeoutMs: number;
}

/** One POST to Consul's API, which follows no redirect. It fails with the codes that an RPC would. */
export function post(clock: Clock, request: HttpsPost, signal: AbortSignal): Promise<unknown> {
  const { url, tls, body, token, localAddress, timeoutMs } = request;
  return waitFor<unknown>((resolve, reject) => {
    const fail = (code: TsagentError["code"], why: string): void =>
      reject(new TsagentError(code, `${url.origin}: ${why}`));
    const ending = new AbortController();
    let isHandshaking = false;
    const outgoing = process.getBuiltinModule("node:https").request(url, {
      ...tls,
      method: "POST",
      headers: token ? { "X-Consul-Token": token } : {},
      agent: false,
      localAddress,
      lookup: lookupUntil(ending.signal),
    });
    outgoing.on("socket", (socket) => {
      socket.on("connect", () => (isHandshaking = true)).on("secureConnect", () => (isHandshaking = false));
    });
    outgoing.on("error", (error: Error & { reason?: string }) => {
      if (isHandshaking || errnoOf(error)?.startsWith("ERR_SSL"))
        fail("TLS_FAILED", `the TLS handshake failed: ${error.reason ?? error.message.trim()}`);
      else fail("CONNECTION_FAILED", errnoOf(error) ?? error.message);
    });
    outgoing.on("response", (response) => {
      readReply(response).then(resolve, (error: unknown) =>
        fail(error instanceof TsagentError ? error.code : "CONNECTION_FAILED", messageOf(error)),
      );
    });
    outgoing.end(body && JSON.stringify(body));
    const cancelTimer = clock.after(timeoutMs, () => fail("TIMEOUT", "no answer"));
    return () => {
      cancelTimer();
      ending.abort();
      outgoing.destroy();
    };
  }, signal);
}

async function readReply(response: IncomingMessage): Promise<unknown> {
  let text = "";
  for await (const chunk of response.setEncoding("utf8")) {
    text += chunk as string;
    if (text.length > MAX_REPLY_BYTES)
      throw new TsagentError("LIMIT_EXCEEDED", `the reply is over ${MAX_REPLY_BYTES} bytes`);
  }
  if (response.statusCode !== 200) {
    // A proxy's error page may echo the request, and a JWT that is cut short would not be recognised later.
    const quoted = text.replace(/[\w.-]{64,}/g, "...").slice(0, MAX_QUOTED_LENGTH);
    const { error } = serverFailure(`${response.statusCode} ${quoted.trim()}`);
    const isFromProxy = error.code === "SERVER_ERROR" && PROXY_STATUSES.includes(response.statusCode!);
    throw isFromProxy ? new TsagentError("CONNECTION_FAILED", error.message) : error;
  }
  try {
    return JSON.parse(text);
  } catch {
    throw new TsagentError("MALFORMED", "the reply is not JSON: is that Consul's API?");
  }
}
