import { connect, type Socket } from "node:net";
import type { Endpoint } from "../runtime/address.js";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";

/** The byte with which a connection tells the server what follows. */
export const Protocol = { tls: 3, yamux: 4, anonymousTls: 7, grpc: 8 } as const;

/** Reached only if the server stops reading while it goes on granting credit or sending pings. */
const MAX_UNWRITTEN_BYTES = 64 * 1024 * 1024;

const FAREWELL_MS = 1_000;

/** One connection to a server's RPC port. */
export interface Link {
  /** Only once the link is open. */
  write(bytes: Buffer): void;
  /** Also drops what the kernel has yet to deliver, so that a call we gave up on cannot arrive minutes later. */
  reset(): void;
  close(): void;
}

/** None of these is called before `openLink` returns, or after the link is closed or reset. */
export interface LinkEvents {
  opened(): void;
  data(chunk: Buffer): void;
  lost(error: TsagentError): void;
}

/** One TLS handshake's settings. */
export interface Securer {
  /** Whether we present no certificate. Such a link carries one bare call, and no yamux. */
  readonly anonymous: boolean;
  /** The result emits `secureConnect` once the server is verified. */
  wrap(socket: Socket): Socket;
  /** Why a link failed before the server's first byte. */
  explain(error: unknown, afterHandshake: boolean): TsagentError;
}

export interface LinkOptions {
  tls?: Securer;
  localAddress?: string;
}

export function openLink({ host, port }: Endpoint, options: LinkOptions, events: LinkEvents): Link {
  const { tls, localAddress } = options;
  const tcp = connect({ host, port, localAddress, noDelay: true });
  let socket = tcp;
  let connected = false;
  let opened = false;
  let heard = false;
  let ended = false;

  const destroy = (): void => {
    ended = true;
    socket.destroy();
    tcp.destroy();
  };
  const lose = (error?: unknown): void => {
    if (ended) return;
    destroy();
    const greeting = connected && !heard;
    events.lost(greeting && tls ? tls.explain(error, opened) : describeLoss(error, greeting));
  };
  const open = (): void => {
    opened = true;
    socket.on("data", (chunk: Buffer) => {
      heard = true;
      if (!ended) events.data(chunk);
    });
    if (!tls?.anonymous) socket.write(Buffer.of(Protocol.yamux));
    events.opened();
  };
  const watch = (watched: Socket): Socket => watched.on("error", lose).on("end", lose).on("close", lose);

  watch(tcp).once("connect", () => {
    connected = true;
    if (!tls) return open();
    tcp.write(Buffer.of(tls.anonymous ? Protocol.anonymousTls : Protocol.tls), (error) => {
      if (error || ended) return;
      // From here the TLS socket reports the end, with the better reason.
      tcp.off("end", lose).off("close", lose);
      socket = watch(tls.wrap(tcp)).once("secureConnect", open);
    });
  });

  return {
    write(bytes) {
      if (ended) return;
      if (socket.writableLength > MAX_UNWRITTEN_BYTES) socket.destroy(new Error("the server does not read"));
      else socket.write(bytes);
    },
    reset() {
      // No call is sent before then, and Node 20 can crash if the socket under a TLS handshake is destroyed first.
      if (opened && !ended && !tcp.destroyed) tcp.resetAndDestroy();
      destroy();
    },
    close() {
      if (ended || !heard) return destroy();
      // Closing over unread bytes would reset the connection, which the server logs as an error.
      ended = true;
      socket.end().unref().setTimeout(FAREWELL_MS, destroy);
    },
  };
}

export function describeLoss(cause: unknown, beforeFirstByte: boolean): TsagentError {
  const reason = cause instanceof Error ? (errnoOf(cause) ?? messageOf(cause)) : "closed by the server";
  const guess =
    " before any answer; the server may require TLS (give the agent its CA)," +
    " or this address may have reached its limits.rpc_max_conns_per_client";
  return new TsagentError("CONNECTION_FAILED", `${reason}${beforeFirstByte ? guess : ""}`, { cause });
}
