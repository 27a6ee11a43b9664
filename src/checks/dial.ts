import { connect, isIP, type Socket } from "node:net";
import type { ConnectionOptions } from "node:tls";
import { type Endpoint, formatEndpoint, parseHostPort } from "../runtime/address.js";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import type { Attempt } from "./attempt.js";

/** Go's words for what Node calls by number, so that outputs read as they did under Consul. */
const ERRNO_TEXT: Record<string, string> = {
  ECONNREFUSED: "connection refused",
  ECONNRESET: "connection reset by peer",
  EHOSTUNREACH: "no route to host",
  ENETUNREACH: "network is unreachable",
  EADDRNOTAVAIL: "cannot assign requested address",
  ETIMEDOUT: "connection timed out",
  EPIPE: "broken pipe",
  EMFILE: "too many open files",
  ENOTFOUND: "no such host",
  EAI_AGAIN: "temporary failure in name resolution",
};

export interface TlsRequest {
  tlsSkipVerify?: boolean;
  tlsServerName?: string;
  protocols?: string[];
}

/** Reads `host:port`. As in Go, `:port` means this machine. */
export function parseTarget(address: string): Endpoint {
  const { host, port } = parseHostPort(/^:\d+$/.test(address) ? `127.0.0.1${address}` : address);
  if (port === undefined)
    throw new TsagentError("INVALID_ARGUMENT", `address ${address}: missing port in address`);
  return { host, port };
}

export function reasonOf(error: unknown): string {
  return ERRNO_TEXT[errnoOf(error) ?? ""] ?? messageOf(error).trim();
}

export function dialFailure(network: "tcp" | "udp", target: Endpoint, error: unknown): TsagentError {
  const { syscall } = error as NodeJS.ErrnoException;
  const message =
    syscall === "getaddrinfo"
      ? `dial ${network}: lookup ${target.host}: ${reasonOf(error)}`
      : `dial ${network} ${formatEndpoint(target)}: connect: ${reasonOf(error)}`;
  return new TsagentError("CONNECTION_FAILED", message, { cause: error });
}

/** Connects, over TLS if `tls` is given. The socket is destroyed when the attempt ends. */
export function dial(target: Endpoint, tls: TlsRequest | undefined, attempt: Attempt): Promise<Socket> {
  return new Promise((resolve, reject) => {
    attempt.signal.throwIfAborted();
    const socket = tls
      ? process.getBuiltinModule("node:tls").connect(tlsOptions(target, tls, attempt))
      : connect(target);
    let connected = false;
    socket.once("connect", () => (connected = true));
    socket.once(tls ? "secureConnect" : "connect", () => resolve(socket));
    socket.on("error", (error) => {
      if (!connected) return reject(dialFailure("tcp", target, error));
      const reason = (error as { reason?: string }).reason ?? error.message;
      reject(new TsagentError("TLS_FAILED", `tls: ${reason}`, { cause: error }));
    });
    attempt.signal.addEventListener("abort", () => {
      reject(new TsagentError("TIMEOUT", `dial tcp ${formatEndpoint(target)}: i/o timeout`));
      socket.destroy();
    });
  });
}

function tlsOptions(target: Endpoint, request: TlsRequest, attempt: Attempt): ConnectionOptions {
  const name = request.tlsServerName || target.host;
  return {
    ...attempt.agentTls?.(),
    ...target,
    // SNI may not hold an IP address, though a certificate may.
    servername: isIP(name) ? undefined : name,
    checkServerIdentity: (_host, certificate) =>
      process.getBuiltinModule("node:tls").checkServerIdentity(name, certificate),
    rejectUnauthorized: !request.tlsSkipVerify,
    ALPNProtocols: request.protocols,
  };
}
