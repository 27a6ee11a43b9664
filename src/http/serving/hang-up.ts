import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { TsagentError } from "../../runtime/errors.js";

export const HUNG_UP = new TsagentError("ABORTED", "the caller hung up");

/** Kept by socket, because Node emits no `close` on a pipelined request that is still waiting for its turn. */
const unanswered = new WeakMap<Socket, Set<AbortController>>();

/** Fires if the connection closes before `response` has been sent. */
export function hangUpSignal(socket: Socket, response: ServerResponse): AbortSignal {
  if (socket.destroyed) return AbortSignal.abort(HUNG_UP);
  const requests = unanswered.get(socket) ?? track(socket);
  const request = new AbortController();
  requests.add(request);
  response.once("finish", () => requests.delete(request));
  return request.signal;
}

function track(socket: Socket): Set<AbortController> {
  const requests = new Set<AbortController>();
  unanswered.set(socket, requests);
  socket.once("close", () => requests.forEach((request) => request.abort(HUNG_UP)));
  return requests;
}
