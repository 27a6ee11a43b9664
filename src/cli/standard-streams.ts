// Standard output and error, written so that a reader that stops reading cannot block the agent.
import { constants, fstatSync, openSync, write, writeSync } from "node:fs";
import { promisify } from "node:util";
import { flushLineWriters, LineWriter, type WriteSome } from "./line-writer.js";

export const DESCRIPTORS = { stdout: 1, stderr: 2 };

export type StandardStream = keyof typeof DESCRIPTORS;

const writers: Partial<Record<StandardStream, LineWriter>> = {};
/** The streams on which a thread of libuv's pool is writing. */
const busy = new Set<StandardStream>();

export function writerFor(stream: StandardStream): LineWriter {
  writers[stream] ??= new LineWriter(withoutBlocking(stream) ?? inThreadPool(stream));
  return writers[stream];
}

export function isTerminal(fd: number): boolean {
  return fstatSync(fd).isCharacterDevice() && process.getBuiltinModule("node:tty").isatty(fd);
}

/** Writes what it can of the last lines, and makes sure that the rest cannot keep the process from ending. */
export async function finishOutput(): Promise<void> {
  if (await flushLineWriters()) return;
  // Node waits for its threads as it exits. Shutting a socket down frees the one that is stuck on it.
  const stuck = [...busy].filter((stream) => fstatSync(DESCRIPTORS[stream]).isSocket());
  for (const stream of stuck) process[stream].on("error", () => {}).end();
  if (stuck.length > 0) await flushLineWriters();
}

/**
 * Opens a pipe or a terminal a second time, which Linux allows. Making the first descriptor non-blocking would
 * change it for everyone who shares it, such as the command of `run`.
 */
function withoutBlocking(stream: StandardStream): WriteSome | undefined {
  const shared = DESCRIPTORS[stream];
  if (!fstatSync(shared).isFIFO() && !isTerminal(shared)) return undefined;
  try {
    const own = openSync(
      `/proc/self/fd/${shared}`,
      constants.O_WRONLY | constants.O_NONBLOCK | constants.O_NOCTTY,
    );
    return (bytes) => writeSync(own, bytes);
  } catch {
    return undefined;
  }
}

function inThreadPool(stream: StandardStream): WriteSome {
  const shared = DESCRIPTORS[stream];
  // Node makes a pipe or a socket non-blocking when it first uses it, until `run` starts its command.
  if (!fstatSync(shared).isFile()) void process[stream];
  return async (bytes) => {
    busy.add(stream);
    const { bytesWritten } = await promisify(write)(shared, bytes).finally(() => busy.delete(stream));
    return bytesWritten;
  };
}
