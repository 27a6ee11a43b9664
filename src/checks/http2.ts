import { STATUS_CODES } from "node:http";
import { type ClientHttp2Session, connect, type OutgoingHttpHeaders } from "node:http2";
import type { Socket } from "node:net";
import { type Endpoint, formatEndpoint } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";
import type { Attempt } from "./attempt.js";
import { dial, type TlsRequest } from "./dial.js";
import type { HttpRequest, HttpResponse } from "./http1.js";

/** HTTP/2 forbids the headers that describe an HTTP/1 connection. */
const HTTP1_ONLY = /^(?:connection|keep-alive|proxy-connection|upgrade|http2-settings|te)$/;

/** An HTTP/2 connection that lasts as long as the attempt. The caller must listen for its errors at once. */
export async function openHttp2(
  target: Endpoint,
  choice: TlsRequest & { useTls?: boolean },
  attempt: Attempt,
): Promise<ClientHttp2Session> {
  const socket = await dial(target, choice.useTls ? { ...choice, protocols: ["h2"] } : undefined, attempt);
  const origin = `${choice.useTls ? "https" : "http"}://${formatEndpoint(target)}`;
  return startSession(origin, socket, attempt.signal);
}

/** One request on a TLS connection whose server chose HTTP/2. */
export function exchangeHttp2(
  socket: Socket,
  request: HttpRequest,
  signal: AbortSignal,
): Promise<HttpResponse> {
  const headers: OutgoingHttpHeaders = { ":method": request.method, ":path": request.url.path };
  for (const [given, values] of request.headers) {
    const name = given.toLowerCase();
    // Node writes headers as Latin-1, and Go sends their UTF-8 bytes.
    const value = Buffer.from(values.join(name === "cookie" ? "; " : ", ")).toString("latin1");
    if (!HTTP1_ONLY.test(name)) headers[name === "host" ? ":authority" : name] = value;
  }
  return new Promise((resolve, reject) => {
    // The :authority header takes the place of this origin.
    const session = startSession("https://localhost", socket, signal).on("error", reject);
    const stream = session.request(headers, { endStream: request.body === "" });
    stream.on("response", ({ ":status": code = 0, location }) =>
      resolve({ code, reason: STATUS_CODES[code] ?? "", location, body: stream }),
    );
    stream.on("error", reject);
    stream.on("close", () => reject(new TsagentError("CONNECTION_FAILED", "unexpected EOF")));
    if (request.body !== "") stream.end(request.body);
  });
}

function startSession(origin: string, socket: Socket, signal: AbortSignal): ClientHttp2Session {
  signal.throwIfAborted();
  const session = connect(origin, { createConnection: () => socket });
  signal.addEventListener("abort", () => session.destroy());
  return session;
}
