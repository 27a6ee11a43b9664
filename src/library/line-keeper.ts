/**
 * The agent's lifelines must close when the process dies, and not when only the worker does. So the application's
 * thread owns their sockets, and the worker steers them through a port. See engine/line-dialer.ts for its side.
 */
import type { MessagePort } from "node:worker_threads";
import { dialSocket, type LineRoute } from "../gossip/line-sockets.js";
import type { Line } from "../gossip/transport.js";
import type { Cancel } from "../runtime/clock.js";

export type LineOrder = { id: number } & (
  { type: "dial"; route: LineRoute } | { type: "write"; frame: Uint8Array } | { type: "release" }
);
export type LineReport = { id: number } & ({ type: "connected"; localPort: number } | { type: "closed" });

/** Returns the function to call when the worker has gone, which says goodbye on every line that is left. */
export function keepLines(port: MessagePort): Cancel {
  const lines = new Map<number, Line>();
  const report = (message: LineReport): void => port.postMessage(message);
  const dial = (id: number, route: LineRoute): Line =>
    dialSocket(route, {
      connected: (localPort) => report({ id, type: "connected", localPort }),
      closed() {
        lines.delete(id);
        report({ id, type: "closed" });
      },
    });
  const obey = (order: LineOrder): void => {
    if (order.type === "dial") lines.set(order.id, dial(order.id, order.route));
    else if (order.type === "write") lines.get(order.id)?.write(order.frame);
    else lines.get(order.id)?.release();
  };
  port.on("message", obey).unref();
  return () => {
    port.off("message", obey).close();
    for (const line of lines.values()) line.release();
  };
}
