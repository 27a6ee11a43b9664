// Saving and restoring the servers' state. Each takes a connection of its own: a request and the archive to restore
// go one way, ended by closing that half, and a reply and the saved archive come back.
import type { Socket } from "node:net";
import type { Readable } from "node:stream";
import { malformed, ValueScanner } from "../codec/msgpack-scan.js";
import { decode, encode } from "../codec/msgpack.js";
import { hasCode, TsagentError } from "../runtime/errors.js";
import { waitFor } from "../runtime/wait.js";
import type { Server } from "./caller.js";
import { describeLoss } from "./link.js";
import { endWithoutAlert, openRawSocket, type RawSocketOptions } from "./raw-socket.js";
import { isRefusal, means, serverFailure } from "./server-errors.js";
import type { QueryMeta } from "./types.js";

const SNAPSHOT_PROTOCOL = 5;
const [SAVE, RESTORE] = [0, 1];
const CONNECT_TIMEOUT_MS = 10_000;
/** A server is silent while it writes or loads a large snapshot. */
const SILENCE_TIMEOUT_MS = 10 * 60_000;
const MAX_REPLY_BYTES = 64 * 1024;

export interface SnapshotRequest {
  Datacenter: string;
  Token: string;
  AllowStale: boolean;
}

interface Route extends RawSocketOptions {
  /** In order of preference. */
  servers: readonly Server[];
}

interface Answer {
  meta: QueryMeta;
  rest: Readable;
}

/**
 * Saves a snapshot, or restores the one in `archive`. The caller reads a saved one from `rest`, and destroys that
 * when it is done. An archive is sent only once, to the first server that takes a connection.
 */
export async function exchangeSnapshot(
  route: Route,
  request: SnapshotRequest,
  archive: Readable | undefined,
  signal: AbortSignal,
): Promise<Answer> {
  try {
    return await exchange(route, { ...request, Op: archive ? RESTORE : SAVE }, archive, signal);
  } catch (error) {
    if (!archive || !hasCode(error, "CONNECTION_FAILED")) throw error;
    // A server that refuses a restore hangs up unread, and the reset can overtake its reply. An empty archive
    // restores nothing, and draws the same refusal with no reset.
    const reason = await exchange(route, { ...request, Op: RESTORE }, undefined, signal).then(
      ({ rest }) => rest.destroy(),
      (refusal: unknown) => refusal,
    );
    if (isRefusal(reason) || means(reason, "no such datacenter")) throw reason;
    const advice = "The server's log says whether it was restored";
    throw new TsagentError("CONNECTION_FAILED", `the snapshot got no answer: ${error.message}. ${advice}`);
  }
}

async function exchange(
  route: Route,
  request: SnapshotRequest & { Op: number },
  archive: Readable | undefined,
  signal: AbortSignal,
): Promise<Answer> {
  const socket = await connectToAny(route, signal);
  socket.setTimeout(SILENCE_TIMEOUT_MS, () => socket.destroy(new Error("the server has fallen silent")));
  if (archive) {
    socket.write(encode(request));
    archive.pipe(socket);
  } else {
    endWithoutAlert(socket, encode(request));
  }
  try {
    // A refusal comes at once, while the archive is still on its way.
    const { Error: failure, ...meta } = await readReply(socket, signal);
    if (failure) throw serverFailure(failure).error;
    return { meta, rest: socket };
  } catch (error) {
    socket.destroy();
    archive?.unpipe(socket).resume();
    throw error;
  }
}

async function connectToAny(route: Route, signal: AbortSignal): Promise<Socket> {
  let failure: unknown = new TsagentError("NO_SERVERS", "No known Consul servers");
  for (const server of route.servers) {
    const patience = AbortSignal.any([signal, AbortSignal.timeout(CONNECT_TIMEOUT_MS)]);
    try {
      return await openRawSocket(server, SNAPSHOT_PROTOCOL, route, patience);
    } catch (error) {
      if (signal.aborted) throw error;
      failure = patience.aborted ? new TsagentError("TIMEOUT", `${server.name} takes no connection`) : error;
    }
  }
  throw failure;
}

/** Leaves what follows the reply in the socket, paused. */
function readReply(socket: Socket, signal: AbortSignal): Promise<QueryMeta & { Error: string }> {
  return waitFor((resolve, reject) => {
    const scanner = new ValueScanner();
    let bytes = Buffer.alloc(0);
    const onData = (chunk: Buffer): void => {
      try {
        bytes = Buffer.concat([bytes, chunk]);
        if (scanner.scan(bytes) === undefined) {
          if (bytes.length > MAX_REPLY_BYTES) throw malformed("the reply to a snapshot request has no end");
          return;
        }
        const { value, end } = decode(bytes, scanner);
        socket.off("data", onData).pause().unshift(bytes.subarray(end));
        resolve(value as QueryMeta & { Error: string });
      } catch (error) {
        reject(error);
      }
    };
    const onLoss = (error: unknown): void => reject(describeLoss(error, false));
    socket.on("data", onData).on("error", onLoss).on("close", onLoss);
    return () => void socket.off("data", onData);
  }, signal);
}
