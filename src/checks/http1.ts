// One HTTP/1.1 exchange. Hand-written health endpoints send replies that Go accepts and Node's parser refuses even
// in its lenient mode, such as one with Content-Length twice. The connection is never reused, so leniency is safe.
import type { Socket } from "node:net";
import { TsagentError } from "../runtime/errors.js";
import type { CheckUrl } from "./http-url.js";

/** For all the lines before the body, and for each line between chunks. */
export const MAX_HEAD_BYTES = 1 << 20;
const STATUS_LINE = /^HTTP\/\d\.\d +(\d{3})(?: (.*))?$/s;
const LINE_FEED = 0x0a;

export interface HttpRequest {
  method: string;
  url: CheckUrl;
  /** Valid names, each once, with values that hold no line break. */
  headers: [name: string, values: string[]][];
  body: string;
}

export interface HttpResponse {
  code: number;
  reason: string;
  location: string | undefined;
  body: AsyncIterable<Buffer>;
}

export function exchangeHttp1(socket: Socket, request: HttpRequest): Promise<HttpResponse> {
  const { method, url, headers, body } = request;
  const lines = headers.flatMap(([name, values]) => values.map((value) => `${name}: ${value}`));
  socket.write([`${method} ${url.path} HTTP/1.1`, ...lines, "Connection: close", "", body].join("\r\n"));
  return readResponse(socket, method);
}

export async function readResponse(source: AsyncIterable<Buffer>, method: string): Promise<HttpResponse> {
  const reader = new Reader(source);
  for (;;) {
    const statusLine = await reader.line();
    const [, digits, reason = ""] = STATUS_LINE.exec(statusLine) ?? [];
    if (!digits) throw malformed("HTTP response", statusLine);
    const code = Number(digits);
    const headers = await readHeaders(reader);
    const isInterim = code >= 100 && code < 200 && code !== 101;
    if (isInterim) continue;

    const hasBody = method !== "HEAD" && ![101, 204, 304].includes(code);
    const isChunked = /chunked/i.test(headers.get("transfer-encoding")?.join() ?? "");
    const body = hasBody && isChunked ? readChunks(reader) : reader.bytes(hasBody ? lengthOf(headers) : 0);
    return { code, reason, location: headers.get("location")?.[0], body };
  }
}

async function readHeaders(reader: Reader): Promise<Map<string, string[]>> {
  const headers = new Map<string, string[]>();
  for (let line = await reader.line(); line !== ""; line = await reader.line()) {
    // A folded line continues the one before. None of the headers that we read is long enough to be folded.
    if (/^[ \t]/.test(line)) continue;
    const colon = line.indexOf(":");
    if (colon < 0) throw malformed("MIME header line", line);
    const name = line.slice(0, colon).toLowerCase();
    const values = headers.get(name) ?? [];
    values.push(line.slice(colon + 1).trim());
    headers.set(name, values);
  }
  return headers;
}

/** Without a Content-Length, the body lasts until the connection closes. */
function lengthOf(headers: Map<string, string[]>): number {
  const lengths = [...new Set(headers.get("content-length"))].join(", ");
  if (!/^\d*$/.test(lengths)) throw malformed("Content-Length", lengths);
  return lengths === "" ? Infinity : Number(lengths);
}

async function* readChunks(reader: Reader): AsyncIterable<Buffer> {
  for (;;) {
    const size = parseInt(await reader.line(), 16);
    if (!(size > 0)) return;
    yield* reader.bytes(size);
    await reader.line();
  }
}

function malformed(what: string, text: string): TsagentError {
  return new TsagentError("MALFORMED", `malformed ${what} ${JSON.stringify(text.slice(0, 80))}`);
}

class Reader {
  readonly #source: AsyncIterator<Buffer>;
  #unread: Buffer = Buffer.alloc(0);
  /** Read as lines since the last byte of body. */
  #lineBytes = 0;

  constructor(source: AsyncIterable<Buffer>) {
    this.#source = source[Symbol.asyncIterator]();
  }

  /** The next line, which may end in CRLF or in LF alone. */
  async line(): Promise<string> {
    const pieces: Buffer[] = [];
    while (pieces.at(-1)?.at(-1) !== LINE_FEED) {
      if (!(await this.#fill()))
        throw new TsagentError("CONNECTION_FAILED", this.#lineBytes > 0 ? "unexpected EOF" : "EOF");
      const end = this.#unread.indexOf(LINE_FEED);
      const piece = this.#take(end < 0 ? Infinity : end + 1);
      pieces.push(piece);
      this.#lineBytes += piece.length;
      if (this.#lineBytes > MAX_HEAD_BYTES)
        throw new TsagentError("LIMIT_EXCEEDED", `the response's headers are over ${MAX_HEAD_BYTES} bytes`);
    }
    return String(Buffer.concat(pieces)).replace(/\r?\n$/, "");
  }

  /** The next `count` bytes, or fewer if the source ends. */
  async *bytes(count: number): AsyncIterable<Buffer> {
    let left = count;
    while (left > 0 && (await this.#fill())) {
      const piece = this.#take(left);
      left -= piece.length;
      this.#lineBytes = 0;
      yield piece;
    }
  }

  /** Whether there is anything more to read. */
  async #fill(): Promise<boolean> {
    while (this.#unread.length === 0) {
      const next = await this.#source.next();
      if (next.done) return false;
      this.#unread = next.value;
    }
    return true;
  }

  #take(count: number): Buffer {
    const taken = this.#unread.subarray(0, count);
    this.#unread = this.#unread.subarray(taken.length);
    return taken;
  }
}
