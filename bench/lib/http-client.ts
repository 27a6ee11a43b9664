import { once } from "node:events";
import { connect, type Socket } from "node:net";

const LAST_CHUNK = "0\r\n\r\n";

export interface Reply {
  status: number;
  head: string;
  body: string;
}

/**
 * One kept-alive HTTP/1.1 connection, one request at a time. Node's own clients cost more per request
 * than the agents do, and would hide the difference between them.
 */
export class HttpConnection {
  readonly #socket: Socket;
  readonly #parts: string[] = [];
  #head: string | undefined;
  #leftBytes = 0;
  #pending: { resolve(reply: Reply): void; reject(error: Error): void } | undefined;

  static async open(host: string, port = 8500): Promise<HttpConnection> {
    const socket = connect({ host, port, noDelay: true });
    await once(socket, "connect");
    return new HttpConnection(socket);
  }

  private constructor(socket: Socket) {
    this.#socket = socket.setEncoding("latin1");
    socket.on("data", (text: string) => this.#onData(text));
    socket.on("error", (error) => this.#pending?.reject(error));
    socket.on("close", () => this.#pending?.reject(new Error("the connection closed")));
  }

  /** Rejects unless the status is 200, so that no failure is ever timed as a success. */
  async request(method: string, path: string, body?: object): Promise<Reply> {
    const text = body ? JSON.stringify(body) : "";
    const reply = await new Promise<Reply>((resolve, reject) => {
      this.#pending = { resolve, reject };
      const head = `${method} ${path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${Buffer.byteLength(text)}`;
      this.#socket.write(`${head}\r\n\r\n${text}`);
    });
    if (reply.status !== 200) throw new Error(`${method} ${path} gave ${reply.status}: ${reply.body}`);
    return reply;
  }

  close(): void {
    this.#socket.destroy();
  }

  /** The head is parsed once and the body joined once, so that a large reply costs no more than its size. */
  #onData(text: string): void {
    if (this.#head === undefined) {
      const received = this.#parts.splice(0).join("") + text;
      const headEnd = received.indexOf("\r\n\r\n");
      if (headEnd < 0) return void this.#parts.push(received);
      this.#head = received.slice(0, headEnd);
      this.#leftBytes = Number(/content-length: (\d+)/i.exec(this.#head)?.[1] ?? Infinity);
      text = received.slice(headEnd + 4);
    }
    const isChunked = this.#leftBytes === Infinity;
    const tail = (this.#parts.at(-1)?.slice(-LAST_CHUNK.length) ?? "") + text.slice(-LAST_CHUNK.length);
    this.#parts.push(text);
    this.#leftBytes -= text.length;
    if (isChunked ? !tail.endsWith(LAST_CHUNK) : this.#leftBytes > 0) return;
    const [head, body] = [this.#head, this.#parts.splice(0).join("")];
    this.#head = undefined;
    this.#pending?.resolve({
      status: Number(head.slice(9, 12)),
      head,
      body: isChunked ? unchunk(body) : body,
    });
  }
}

export function indexOf(head: string): string {
  return /x-consul-index: (\d+)/i.exec(head)![1]!;
}

function unchunk(text: string): string {
  let body = "";
  for (let at = 0; at < text.length;) {
    const start = text.indexOf("\r\n", at) + 2;
    const size = parseInt(text.slice(at, start), 16);
    body += text.slice(start, start + size);
    at = start + size + 2;
  }
  return body;
}
