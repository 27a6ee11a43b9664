import type { MessagePort } from "node:worker_threads";
import type { LineDialer } from "../../gossip/line-sockets.js";
import type { LineEvents } from "../../gossip/transport.js";
import type { LineOrder, LineReport } from "../line-keeper.js";

/** Has the application's thread dial our lifelines. line-keeper.ts is at the other end of `port`, and says why. */
export function lineDialerOver(port: MessagePort): LineDialer {
  const open = new Map<number, LineEvents>();
  const order = (message: LineOrder): void => port.postMessage(message);
  let lastId = 0;
  port.on("message", (report: LineReport) => {
    const events = open.get(report.id);
    if (report.type === "connected") return events?.connected(report.localPort);
    open.delete(report.id);
    events?.closed();
  });
  port.unref();
  return (route, events) => {
    const id = ++lastId;
    open.set(id, events);
    order({ id, type: "dial", route });
    return {
      // A copy, because a Buffer would take the whole pool that it is a slice of along with it.
      write: (frame) => order({ id, type: "write", frame: new Uint8Array(frame) }),
      release: () => order({ id, type: "release" }),
    };
  };
}
