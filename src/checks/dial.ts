import { connect, type Socket } from "node:net";
import type { ConnectionOptions } from "node:tls";
import { type Endpoint, formatEndpoint, ipFamily, parseHostPort } from "../runtime/address.js";
import { systemClock } from "../runtime/clock.js";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import { resolveHost } from "../runtime/resolver.js";
import { waitFor } from "../runtime/wait.js";
import type { Attempt } from "./attempt.js";

/** How long one of a name's addresses has to itself before the next is tried too. Go's `FallbackDelay`. */
const HEAD_START_MS = 300;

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
export function parseCheckAddress(address: string): Endpoint {
  const { host, port } = parseHostPort(/^:\d+$/.test(address) ? `127.0.0.1${address}` : address);
  if (port === undefined)
    throw new TsagentError("INVALID_ARGUMENT", `address ${address}: missing port in address`);
  return { host, port };
}

export function reasonOf(error: unknown): string {
  return ERRNO_TEXT[errnoOf(error) ?? ""] ?? messageOf(error).trim();
}

export async function lookUp(network: "tcp" | "udp", host: string, signal: AbortSignal): Promise<string[]> {
  try {
    return await resolveHost(host, signal);
  } catch (cause) {
    const reason = signal.aborted ? "i/o timeout" : reasonOf(cause);
    throw new TsagentError("CONNECTION_FAILED", `dial ${network}: lookup ${host}: ${reason}`, { cause });
  }
}

/** Connects, over TLS if `tls` is given. The socket is destroyed when the attempt ends. */
export async function dial(target: Endpoint, tls: TlsRequest | undefined, attempt: Attempt): Promise<Socket> {
  const { signal } = attempt;
  const failure = (reason: string, cause: unknown): TsagentError =>
    new TsagentError("CONNECTION_FAILED", `dial tcp ${formatEndpoint(target)}: ${reason}`, { cause });
  const ips = await lookUp("tcp", target.host, signal);
  const options = tls && (await tlsOptions(target.host, tls, attempt));
  const tcp = await connectToAny(ips, target.port, signal).catch((error: unknown) => {
    throw failure(signal.aborted ? "i/o timeout" : `connect: ${reasonOf(error)}`, error);
  });
  const socket = options ? process.getBuiltinModule("node:tls").connect({ ...options, socket: tcp }) : tcp;
  // Only the outer socket: Node crashes if the one under a TLS socket is destroyed first, during a handshake.
  signal.addEventListener("abort", () => socket.destroy());
  if (!options) return socket;

  return new Promise((resolve, reject) => {
    socket.once("secureConnect", () => resolve(socket));
    socket.on("error", (error: Error & { reason?: string }) =>
      reject(new TsagentError("TLS_FAILED", `tls: ${error.reason ?? error.message}`, { cause: error })),
    );
    signal.addEventListener("abort", () => reject(failure("i/o timeout", undefined)));
  });
}

/**
 * The first connection that any of the addresses accepts, or else the first error. Node's own `autoSelectFamily`
 * abandons an address after 250 ms, which fails a distant IPv4 host that also has an unreachable IPv6 address.
 */
function connectToAny(ips: string[], port: number, signal: AbortSignal): Promise<Socket> {
  return waitFor((resolve, reject) => {
    const sockets: Socket[] = [];
    const errors: unknown[] = [];
    let winner: Socket | undefined;
    let cancelTimer = (): void => {};
    const tryNext = (): void => {
      cancelTimer();
      const host = ips[sockets.length];
      if (host === undefined || winner) return;
      const socket = connect({ host, port, noDelay: true });
      sockets.push(socket);
      socket.once("connect", () => {
        winner ??= socket;
        resolve(winner);
      });
      socket.on("error", (error) => {
        errors.push(error);
        if (errors.length === ips.length) reject(errors[0]);
        else tryNext();
      });
      if (sockets.length < ips.length) cancelTimer = systemClock.after(HEAD_START_MS, tryNext);
    };
    tryNext();
    return () => {
      cancelTimer();
      for (const socket of sockets) {
        if (socket !== winner || signal.aborted) socket.destroy();
      }
    };
  }, signal);
}

async function tlsOptions(host: string, request: TlsRequest, attempt: Attempt): Promise<ConnectionOptions> {
  const { checkServerIdentity } = process.getBuiltinModule("node:tls");
  const { systemTrust } = await import("../rpc/tls/system-trust.js");
  const { tlsServerName, tlsSkipVerify, protocols } = request;
  const agent = attempt.agentTls?.();
  const name = tlsServerName || host;
  // Under enable_agent_tls_for_checks, Consul expects server_name or the node's (`OutgoingTLSConfigForCheck`).
  const otherName = tlsServerName ? undefined : agent?.servername;
  return {
    secureContext: agent?.secureContext ?? (tlsSkipVerify ? undefined : systemTrust()),
    // SNI may not hold an IP address, though a certificate may.
    servername: ipFamily(name) ? undefined : name,
    checkServerIdentity: (_host, certificate) =>
      otherName && !checkServerIdentity(otherName, certificate)
        ? undefined
        : checkServerIdentity(name, certificate),
    rejectUnauthorized: !tlsSkipVerify,
    ALPNProtocols: protocols,
  };
}
