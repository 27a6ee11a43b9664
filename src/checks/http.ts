import { type IncomingMessage, request } from "node:http";
import type { CheckStatus } from "../catalog/definitions.js";
import { errnoOf, TsagentError } from "../runtime/errors.js";
import { OutputTail } from "../runtime/output-tail.js";
import type { Attempt, Outcome, ProbeOf } from "./attempt.js";
import { dial, reasonOf } from "./dial.js";

const MAX_REQUESTS = 10;
const MAX_RESPONSE_HEADER_BYTES = 1 << 20;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const DEFAULT_HEADERS = { "User-Agent": "Consul Health Check", Accept: "text/plain, text/*, */*" };
/** Never passed on to another site. */
const CREDENTIAL_HEADERS = ["authorization", "www-authenticate", "cookie", "cookie2"];

/** One request in a chain of redirects. */
interface Hop {
  url: URL;
  method: string;
  header: Record<string, string[]>;
  body: string;
}

export async function checkHttp(probe: ProbeOf<"http">, attempt: Attempt): Promise<Outcome> {
  const method = probe.method || "GET";
  const shownUrl = withoutPassword(probe.url);
  let response: IncomingMessage;
  try {
    const first = { url: new URL(probe.url), method, header: probe.header ?? {}, body: probe.body ?? "" };
    response = await follow(first, probe, attempt);
  } catch (error) {
    const reason = attempt.signal.aborted
      ? "context deadline exceeded (Client.Timeout exceeded while awaiting headers)"
      : describeFailure(error);
    return {
      status: "critical",
      output: `${method[0]}${method.slice(1).toLowerCase()} "${shownUrl}": ${reason}`,
    };
  }
  const statusLine = `${response.statusCode} ${response.statusMessage}`.trimEnd();
  const body = await readTail(response, attempt.outputMaxSize);
  return {
    status: statusOf(response.statusCode!),
    output: `HTTP ${method} ${shownUrl}: ${statusLine} Output: ${body}`,
  };
}

/** The output is readable throughout the cluster. A URL may be invalid for the very `/`, `?` or `#` in its password. */
function withoutPassword(url: string): string {
  const credentials = URL.canParse(url) ? /^([^/]*\/\/[^/:]*:)[^/?#]*@/ : /^([^/]*\/\/[^/:]*:).*@/s;
  return url.replace(credentials, "$1***@");
}

function statusOf(code: number): CheckStatus {
  if (code >= 200 && code <= 299) return "passing";
  return code === 429 ? "warning" : "critical";
}

function describeFailure(error: unknown): string {
  const hungUp = errnoOf(error) === "ECONNRESET" && !(error as NodeJS.ErrnoException).syscall;
  return hungUp ? "EOF" : reasonOf(error);
}

async function follow(first: Hop, probe: ProbeOf<"http">, attempt: Attempt): Promise<IncomingMessage> {
  let hop = first;
  for (let sent = 0; sent < MAX_REQUESTS; sent++) {
    const response = await send(hop, probe, attempt);
    const { location } = response.headers;
    if (probe.disableRedirects || !REDIRECTS.has(response.statusCode!) || !location) return response;
    response.destroy();
    hop = redirected(hop, response.statusCode!, location);
  }
  throw new TsagentError("LIMIT_EXCEEDED", `stopped after ${MAX_REQUESTS} redirects`);
}

function redirected(from: Hop, code: number, location: string): Hop {
  const url = new URL(location, from.url);
  const sameSite = `.${url.hostname}`.endsWith(`.${from.url.hostname}`);
  const dropped = [...(sameSite ? [] : CREDENTIAL_HEADERS), ...(URL.canParse(location) ? ["host"] : [])];
  const header = Object.fromEntries(
    Object.entries(from.header).filter(([name]) => !dropped.includes(name.toLowerCase())),
  );
  if (code >= 307) return { ...from, url, header };
  return { url, header, method: from.method === "HEAD" ? "HEAD" : "GET", body: "" };
}

async function send(hop: Hop, probe: ProbeOf<"http">, attempt: Attempt): Promise<IncomingMessage> {
  const { url, method, body } = hop;
  const secure = url.protocol === "https:";
  if (!secure && url.protocol !== "http:")
    throw new TsagentError("UNSUPPORTED", `unsupported protocol scheme "${url.protocol.slice(0, -1)}"`);
  const target = {
    host: url.hostname.replace(/^\[|\]$/g, ""),
    port: Number(url.port || (secure ? 443 : 80)),
  };
  const socket = await dial(target, secure ? probe : undefined, attempt);

  return new Promise((resolve, reject) => {
    const outgoing = request({
      createConnection: () => socket,
      method,
      path: url.pathname + url.search,
      headers: { ...DEFAULT_HEADERS, Host: url.host, Connection: "close" },
      maxHeaderSize: MAX_RESPONSE_HEADER_BYTES,
      // Go accepts bare line feeds, which hand-written health endpoints often send. Nothing is proxied here.
      insecureHTTPParser: true,
    });
    outgoing.on("response", resolve).on("error", reject);
    // Node ends a request that is answered with a switch of protocols without either of those events.
    outgoing.on("close", () =>
      reject(new TsagentError("CONNECTION_FAILED", "the server stopped speaking HTTP")),
    );
    if (url.username || url.password) {
      const credentials = process
        .getBuiltinModule("node:querystring")
        .unescape(`${url.username}:${url.password}`);
      outgoing.setHeader("Authorization", `Basic ${Buffer.from(credentials).toString("base64")}`);
    }
    for (const [name, values] of Object.entries(hop.header)) {
      // Node writes headers as Latin-1, and Go as they are.
      const raw = values.map((value) => Buffer.from(value).toString("latin1"));
      if (raw.length > 0 && name.toLowerCase() !== "content-length") outgoing.setHeader(name, raw);
    }
    if (body) outgoing.setHeader("Content-Length", Buffer.byteLength(body));
    outgoing.end(Buffer.from(body));
  });
}

/** The status decides, so a body that breaks off or outlasts the timeout is no failure. */
async function readTail(response: IncomingMessage, maxBytes: number): Promise<string> {
  const tail = new OutputTail(maxBytes);
  await new Promise((resolve) => {
    response.on("data", (chunk: Buffer) => tail.add(chunk));
    response.on("end", resolve).on("error", resolve).on("close", resolve);
  });
  return tail.text();
}
