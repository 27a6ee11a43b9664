/** The two ends of a lifeline, as TCP sockets. The library runs `dialSocket` on the application's thread. */
import type { Socket } from "node:net";
import type { Endpoint } from "../runtime/address.js";
import type { Cancel } from "../runtime/clock.js";
import type { Line, LineEnding, LineEvents } from "./transport.js";

export type LineRoute = Endpoint & { localAddress?: string };
export type LineDialer = (route: LineRoute, events: LineEvents) => Line;

/** It keeps NATs and firewalls from forgetting the connection, and finds one that only the other end knows is gone. */
const KEEPALIVE_MS = 30_000;
/** Any byte would do. It needs no authentication, because it can only prevent a verdict. */
const GOODBYE = Buffer.of(0);

export function dialSocket(route: LineRoute, events: LineEvents): Line {
  const { connect } = process.getBuiltinModule("node:net");
  const socket = connect({ ...route, noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEPALIVE_MS });
  socket.on("connect", () => events.connected(socket.localPort!));
  socket.on("error", () => {});
  socket.on("close", () => events.closed());
  // The kernel resets a connection that is closed with bytes unread, and a reset proves nothing.
  socket.resume();
  socket.unref();
  return {
    write: (frame) => void socket.write(frame),
    release() {
      // Node hands a small write to the kernel at once, so the goodbye is out before the close.
      if (!socket.connecting && socket.writable) socket.write(GOODBYE);
      socket.destroy();
    },
  };
}

/** See `InboundStream.hold`. */
export function holdSocket(socket: Socket, ended: (how: LineEnding) => void): Cancel {
  let isOver = false;
  const end = (how: LineEnding): void => {
    if (isOver) return;
    isOver = true;
    socket.destroy();
    ended(how);
  };
  // Twice the member's interval, so the holder sends keepalives only once the member's have stopped.
  socket.setKeepAlive(true, 2 * KEEPALIVE_MS);
  socket.on("data", () => end("released"));
  socket.on("end", () => end("closed"));
  socket.on("close", () => end("broken"));
  if (socket.destroyed) queueMicrotask(() => end("broken"));
  return () => {
    isOver = true;
    socket.destroy();
  };
}
