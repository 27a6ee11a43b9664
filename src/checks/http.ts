import type { TLSSocket } from "node:tls";
import { ipFamily } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";
import { OutputTail } from "../runtime/output-tail.js";
import type { Attempt, Outcome, ProbeOf } from "./attempt.js";
import { dial, reasonOf } from "./dial.js";
import { statusOfHttpCode } from "./http-status.js";
import { type CheckUrl, isAbsolute, parseCheckUrl, resolveLocation, withoutPassword } from "./http-url.js";
import { exchangeHttp1, type HttpRequest, type HttpResponse } from "./http1.js";

const MAX_REQUESTS = 10;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
/** Any other header may hold a secret, whatever its name, so only these follow a redirect to another site. */
const HARMLESS_HEADER = /^(?:accept(?:-\w+)?|user-agent|content-type|cache-control)$/i;
/** These describe the message and the connection, so a definition cannot set them. */
const FRAMING_HEADER = /^(?:content-length|transfer-encoding|connection)$/i;
/** What RFC 9110 allows in a method or a header's name. */
const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

/** One request in a chain of redirects. */
interface Hop {
  url: CheckUrl;
  method: string;
  header: Record<string, string[]>;
  body: string;
}

export async function checkHttp(probe: ProbeOf<"http">, attempt: Attempt): Promise<Outcome> {
  const method = (probe.method || "GET").toUpperCase();
  const shownUrl = withoutPassword(probe.url);
  let response: HttpResponse;
  try {
    const { header = {}, body = "" } = probe;
    response = await follow({ url: parseCheckUrl(probe.url), method, header, body }, probe, attempt);
  } catch (error) {
    const reason = attempt.signal.aborted
      ? "context deadline exceeded (Client.Timeout exceeded while awaiting headers)"
      : reasonOf(error);
    return {
      status: "critical",
      output: `${method[0]}${method.slice(1).toLowerCase()} "${shownUrl}": ${reason}`,
    };
  }
  const statusLine = `${response.code} ${response.reason}`.trimEnd();
  const body = await readTail(response, attempt.outputMaxSize);
  return {
    status: statusOfHttpCode(response.code),
    output: `HTTP ${method} ${shownUrl}: ${statusLine} Output: ${body}`,
  };
}

async function follow(first: Hop, probe: ProbeOf<"http">, attempt: Attempt): Promise<HttpResponse> {
  let hop = first;
  for (let sent = 0; sent < MAX_REQUESTS; sent++) {
    const request = requestFor(hop);
    const tls = hop.url.secure ? { ...probe, protocols: ["h2", "http/1.1"] } : undefined;
    const socket = await dial(hop.url, tls, attempt);
    const response =
      (socket as TLSSocket).alpnProtocol === "h2"
        ? await (await import("./http2.js")).exchangeHttp2(socket, request, attempt.signal)
        : await exchangeHttp1(socket, request);
    const { code, location } = response;
    if (probe.disableRedirects || !REDIRECTS.has(code) || !location) return response;
    socket.destroy();
    hop = redirected(hop, code, location);
  }
  throw new TsagentError("LIMIT_EXCEEDED", `stopped after ${MAX_REQUESTS} redirects`);
}

function redirected(from: Hop, code: number, location: string): Hop {
  const url = resolveLocation(from.url, location);
  const isTrusted = mayHaveSecrets(from.url, url);
  const follows = (name: string): boolean => {
    if (!isTrusted) return HARMLESS_HEADER.test(name);
    return name.toLowerCase() !== "host" || !isAbsolute(location);
  };
  const header = Object.fromEntries(Object.entries(from.header).filter(([name]) => follows(name)));
  if (code >= 307) return { ...from, url, header };
  return { url, header, method: from.method === "HEAD" ? "HEAD" : "GET", body: "" };
}

/** As in Go, the same host or a subdomain of it. Unlike Go, never from HTTPS down to HTTP. */
function mayHaveSecrets(from: CheckUrl, to: CheckUrl): boolean {
  if (from.secure && !to.secure) return false;
  return to.host === from.host || (!ipFamily(to.host) && to.host.endsWith(`.${from.host}`));
}

function requestFor({ url, method, header, body }: Hop): HttpRequest {
  const refuse = (problem: string): TsagentError => new TsagentError("INVALID_ARGUMENT", problem);
  if (!TOKEN.test(method)) throw refuse(`invalid method ${JSON.stringify(method)}`);
  const headers = new Map<string, [string, string[]]>();
  const set = (name: string, ...values: string[]): unknown => headers.set(name.toLowerCase(), [name, values]);
  set("Host", url.authority);
  set("User-Agent", "Consul Health Check");
  set("Accept", "text/plain, text/*, */*");
  if (url.credentials) set("Authorization", `Basic ${Buffer.from(url.credentials).toString("base64")}`);
  if (body || ["POST", "PUT", "PATCH"].includes(method)) set("Content-Length", `${Buffer.byteLength(body)}`);
  for (const [name, values] of Object.entries(header)) {
    if (!TOKEN.test(name)) throw refuse(`invalid header field name ${JSON.stringify(name)}`);
    if (values.some((value) => /[^\t -~\x80-\uffff]/.test(value)))
      throw refuse(`invalid header field value for ${JSON.stringify(name)}`);
    if (values.length > 0 && !FRAMING_HEADER.test(name)) set(name, ...values);
  }
  return { method, url, headers: [...headers.values()], body };
}

async function readTail({ body }: HttpResponse, maxBytes: number): Promise<string> {
  const tail = new OutputTail(maxBytes);
  try {
    for await (const chunk of body) tail.add(chunk);
  } catch {
    // The status decides, so a body that breaks off or outlasts the timeout is no failure.
  }
  return tail.text();
}
