import { type ClientHttp2Session, connect } from "node:http2";
import { type Endpoint, formatEndpoint } from "../runtime/address.js";
import type { Attempt } from "./attempt.js";
import { dial, type TlsRequest } from "./dial.js";

/** An HTTP/2 connection that lasts as long as the attempt. The caller must listen for its errors at once. */
export async function openHttp2(
  target: Endpoint,
  choice: TlsRequest & { useTls?: boolean },
  attempt: Attempt,
): Promise<ClientHttp2Session> {
  const socket = await dial(target, choice.useTls ? { ...choice, protocols: ["h2"] } : undefined, attempt);
  const origin = `${choice.useTls ? "https" : "http"}://${formatEndpoint(target)}`;
  const session = connect(origin, { createConnection: () => socket });
  attempt.signal.addEventListener("abort", () => session.destroy());
  return session;
}
