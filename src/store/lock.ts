import { closeSync, openSync, readdirSync, realpathSync, rmSync } from "node:fs";
import { connect, createServer, type Server } from "node:net";
import { join } from "node:path";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { bestEffort } from "./files.js";

/** Linux takes 108 bytes and macOS 104. */
const MAX_SOCKET_PATH_BYTES = 103;
const LOCK_NAME = /^lock-\w+\.sock$/;

export type Unlock = () => Promise<void>;

/**
 * Node has no flock, and a PID means nothing in another container. So each agent listens on a socket of its own in
 * the directory and then tries the others: one that answers is a living agent. The kernel ends it with its process.
 */
export async function lockDirectory(path: string, log: Logger): Promise<Unlock> {
  const server = createServer((socket) => socket.destroy()).unref();
  const closeServer = (): Promise<void> => new Promise((resolve) => server.close(() => resolve()));
  const locked = new TsagentError(
    "DATA_DIR_LOCKED",
    `another agent is using ${path}: give each its own data directory`,
  );

  if (process.platform === "win32") {
    await listen(server, join("\\\\.\\pipe\\tsagent", realpathSync.native(path))).catch(() =>
      Promise.reject(locked),
    );
    return closeServer;
  }

  const own = `lock-${Math.random().toString(36).slice(2, 10)}.sock`;
  const fits = Buffer.byteLength(join(path, own)) <= MAX_SOCKET_PATH_BYTES;
  // Through a descriptor, Linux gives any directory a short path.
  const fd = fits ? undefined : openSync(path, "r");
  const base = fd === undefined ? path : `/proc/self/fd/${fd}`;
  let unlocking: Promise<void> | undefined;
  const release = async (): Promise<void> => {
    await closeServer();
    if (fd !== undefined) closeSync(fd);
  };
  const unlock = (): Promise<void> => (unlocking ??= release());

  await listen(server, join(base, own)).catch((error: unknown) =>
    log.warn({ dataDir: path, reason: messageOf(error) }, "the data directory cannot be locked"),
  );
  for (const name of readdirSync(path)) {
    if (name === own || !LOCK_NAME.test(name)) continue;
    if (await answers(join(base, name))) {
      await unlock();
      throw locked;
    }
    bestEffort(() => rmSync(join(path, name)));
  }
  return unlock;
}

function listen(server: Server, path: string): Promise<void> {
  // Exclusive, or under node:cluster the primary would hold the socket and outlive us.
  return new Promise((resolve, reject) =>
    server.on("error", reject).listen({ path, exclusive: true }, resolve),
  );
}

function answers(path: string): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect(path, () => {
      socket.destroy();
      resolve(true);
    });
    // A full backlog is a living but paused agent; a socket that we may not use could be anyone's.
    socket.on("error", (error) => resolve(["EAGAIN", "EACCES"].includes(errnoOf(error) ?? "")));
  });
}
