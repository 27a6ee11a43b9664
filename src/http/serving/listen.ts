import { once } from "node:events";
import { chmodSync, lstatSync, unlinkSync } from "node:fs";
import { createServer, type RequestListener, type Server, type ServerResponse } from "node:http";
import { type AddressInfo, connect, type Socket } from "node:net";
import { formatEndpoint } from "../../runtime/address.js";
import { errnoOf, messageOf, TsagentError } from "../../runtime/errors.js";
import { phrase, setting, SettingError } from "../../runtime/setting-error.js";
import type { Https } from "./https.js";
import { MAX_CONNECTIONS, MAX_HEAD_BYTES, MAX_TIMEOUT_MS, serverTimeouts, STALLED_MS } from "./limits.js";
import type { HttpListener, HttpTimeouts } from "../options.js";

/** A longer path is truncated without an error, and the socket is created under the wrong name. */
const MAX_SOCKET_PATH_BYTES = 103;

export function createListener(
  https: Https | undefined,
  timeouts: HttpTimeouts,
  onRequest: RequestListener,
): Server {
  const options = { ...serverTimeouts(timeouts), maxHeaderSize: MAX_HEAD_BYTES };
  const server = https
    ? process.getBuiltinModule("node:https").createServer(
        {
          ...options,
          ...https.context,
          requestCert: https.verifyIncoming,
          rejectUnauthorized: https.verifyIncoming,
        },
        onRequest,
      )
    : createServer(options, onRequest);
  server.maxConnections = MAX_CONNECTIONS;
  const { writeTimeoutMs } = timeouts;
  if (writeTimeoutMs)
    server.prependListener("request", (_, response) => limitDrain(response, writeTimeoutMs));
  return server.setTimeout(STALLED_MS);
}

function limitDrain(response: ServerResponse, timeoutMs: number): void {
  response.once("prefinish", () => {
    const timer = setTimeout(() => response.destroy(), Math.min(timeoutMs, MAX_TIMEOUT_MS)).unref();
    response.once("close", () => clearTimeout(timer));
  });
}

/** Resolves to the address as clients write it. */
export async function listen(server: Server, listener: HttpListener): Promise<string> {
  try {
    if ("path" in listener) return await listenOnPath(server, listener.path, listener.mode ?? 0o600);
    await once(server.listen({ host: listener.host, port: listener.port, exclusive: true }), "listening");
    const { port } = server.address() as AddressInfo;
    return `${listener.secure ? "https" : "http"}://${formatEndpoint({ host: listener.host, port })}`;
  } catch (error) {
    const where = "path" in listener ? listener.path : formatEndpoint(listener);
    if (errnoOf(error) !== "EADDRINUSE") {
      throw new TsagentError("BIND_FAILED", `the HTTP API cannot listen on ${where}: ${messageOf(error)}`);
    }
    const remedy =
      "path" in listener
        ? "another path"
        : phrase`another port with ${setting(listener.secure ? "ports.https" : "ports.http")}`;
    throw new SettingError(
      "ADDRESS_IN_USE",
      phrase`the HTTP API cannot listen on ${where}, which is in use: choose ${remedy}`,
    );
  }
}

async function listenOnPath(server: Server, path: string, mode: number): Promise<string> {
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH_BYTES) {
    throw new Error(`a socket's path has at most ${MAX_SOCKET_PATH_BYTES} bytes`);
  }
  if (await isLeftBehind(path)) unlinkSync(path);
  await once(server.listen({ path, exclusive: true }), "listening");
  chmodSync(path, mode);
  return `unix://${path}`;
}

/** A socket that a killed process left. A file of another kind, or a socket that answers, is not ours to remove. */
async function isLeftBehind(path: string): Promise<boolean> {
  if (!lstatSync(path, { throwIfNoEntry: false })?.isSocket()) return false;
  const probe = connect(path);
  const failure = await once(probe, "connect").then(() => undefined, errnoOf);
  probe.destroy();
  return failure === "ECONNREFUSED";
}

/** The open connections of all listeners, with a cap on those from one IP. */
export class Connections {
  readonly #byClient = new Map<string | undefined, Set<Socket>>();

  /** Whether the connection may stay. Callers on a Unix socket have no IP, and no cap of their own. */
  admit(socket: Socket, maxPerClient: number | undefined): boolean {
    const client = socket.remoteAddress;
    const sockets = this.#byClient.get(client) ?? new Set();
    if (client && maxPerClient && sockets.size >= maxPerClient) return false;
    this.#byClient.set(client, sockets.add(socket));
    socket.once("close", () => {
      sockets.delete(socket);
      if (sockets.size === 0) this.#byClient.delete(client);
    });
    return true;
  }

  destroyAll(): void {
    for (const sockets of this.#byClient.values()) {
      for (const socket of sockets) socket.destroy();
    }
  }
}
