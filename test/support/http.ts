import { request as httpRequest, type IncomingHttpHeaders } from "node:http";

export interface RequestOptions {
  /** A string or a Buffer goes as it is, and anything else as JSON. */
  body?: unknown;
  headers?: Record<string, string>;
  token?: string;
  signal?: AbortSignal;
}

export interface Reply {
  status: number;
  headers: IncomingHttpHeaders;
  bytes: Buffer;
  text: string;
  /** The parsed body, if it is JSON. */
  json;
}

/** A client of Consul's HTTP API, or of ours. Paths start with `/v1`. */
export class Api {
  constructor(
    readonly url: string,
    readonly token?: string,
    /** The Unix socket to connect to, in place of the URL's host. */
    readonly socketPath?: string,
  ) {}

  /** Resolves whatever the status. Each call has its own connection, so none meets an idle one being closed. */
  request(method: string, path: string, options: RequestOptions = {}): Promise<Reply> {
    const { body, token = this.token, signal } = options;
    const payload = typeof body === "string" || Buffer.isBuffer(body) ? body : JSON.stringify(body);
    const headers = {
      ...(token && { "X-Consul-Token": token }),
      ...(payload !== undefined && { "Content-Length": Buffer.byteLength(payload) }),
      ...options.headers,
    };
    return new Promise((resolve, reject) => {
      const settings = { method, path, headers, signal, socketPath: this.socketPath, agent: false };
      const request = httpRequest(this.url, settings, (response) => {
        response.toArray().then((chunks) => {
          const bytes = Buffer.concat(chunks);
          const text = bytes.toString();
          resolve({
            status: response.statusCode!,
            headers: response.headers,
            bytes,
            text,
            json: parse(text),
          });
        }, reject);
      });
      request.on("error", reject).end(payload);
    });
  }

  /** `get`, `put` and `delete` give the parsed body, and throw unless the status is 200. */
  get(path: string, options?: RequestOptions) {
    return this.#succeed("GET", path, options);
  }

  put(path: string, body?: unknown, options?: RequestOptions) {
    return this.#succeed("PUT", path, { ...options, body });
  }

  delete(path: string, options?: RequestOptions) {
    return this.#succeed("DELETE", path, options);
  }

  async #succeed(method: string, path: string, options?: RequestOptions) {
    const { status, text, json } = await this.request(method, path, options);
    if (status !== 200) throw new Error(`${method} ${this.url}${path} answered ${status}: ${text}`);
    return json;
  }
}

function parse(text: string) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
