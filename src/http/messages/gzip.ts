import type { IncomingMessage } from "node:http";
import { isLoopback } from "../../runtime/address.js";

/** Consul's own threshold: a smaller answer fits one packet as it is. */
const MIN_BYTES = 1400;
/** Go's clients always offer gzip. On this machine it only costs both sides time, unless a tunnel leads further. */
const MIN_LOCAL_BYTES = 16 * 1024;
/** Compressing more would keep this thread from gossip for too long. */
const MAX_BYTES = 8 * 1024 * 1024;
const OFFERS_GZIP = /(?:^|,)\s*gzip\s*(?:$|,|;\s*q=(?:1|0\.0*[1-9]))/i;

/** The body in gzip, if the caller takes that and gains by it. Done on this thread, as libuv's may all be stuck. */
export function compressed(
  request: IncomingMessage,
  body: string | Buffer,
  size: number,
): Buffer | undefined {
  if (size < MIN_BYTES || size > MAX_BYTES) return undefined;
  if (!OFFERS_GZIP.test(request.headers["accept-encoding"] ?? "")) return undefined;
  const caller = request.socket.remoteAddress;
  if (size < MIN_LOCAL_BYTES && (caller === undefined || isLoopback(caller))) return undefined;
  const { constants, gzipSync } = process.getBuiltinModule("node:zlib");
  return gzipSync(body, { level: constants.Z_BEST_SPEED });
}
