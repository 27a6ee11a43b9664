import { systemClock } from "../runtime/clock.js";
import { hasCode } from "../runtime/errors.js";
import { waitFor } from "../runtime/wait.js";
import * as read from "./input/readers.js";
import type { EngineLink } from "./link.js";
import type { Agent } from "./types/agent.js";

const DEFAULT_FINISH_TIMEOUT_MS = 10_000;

const leaveOptions = read.fields({
  drain: read.milliseconds,
  finish: read.callback<() => unknown>,
  finishTimeout: read.milliseconds,
  signal: read.signal,
});

interface Parts {
  link: EngineLink;
  closed: Promise<void>;
  /** Waits for the calls to other services that are in flight. */
  outgoingSettled(): Promise<unknown>;
}

/** The first call decides how to leave. A later one waits with it, and its signal too cuts the waits short. */
export function createLeave(parts: Parts): Agent["leave"] {
  const hurry = new AbortController();
  const cutShort = (): void => hurry.abort();
  let hasBegun = false;
  return async (given) => {
    const { signal, ...options } = leaveOptions(given, read.OPTIONS);
    if (signal?.aborted) cutShort();
    signal?.addEventListener("abort", cutShort);
    const leaving = hasBegun ? parts.closed : leave(parts, options, hurry.signal);
    hasBegun = true;
    await leaving.finally(() => signal?.removeEventListener("abort", cutShort));
  };
}

async function leave(
  { link, closed, outgoingSettled }: Parts,
  { drain = 0, finish, finishTimeout = DEFAULT_FINISH_TIMEOUT_MS }: ReturnType<typeof leaveOptions>,
  hurry: AbortSignal,
): Promise<void> {
  // Stays open until the end, so that a worker which takes over meanwhile withdraws the services too.
  const staying = new AbortController();
  link.call("withdraw", Infinity, staying.signal).catch(() => {});
  try {
    await link.call("withdraw", drain, hurry).catch(() => {});
    const finishing = (async () => {
      await finish?.();
      await outgoingSettled();
    })();
    await waitFor((resolve, reject) => {
      finishing.then(() => resolve(), reject);
      if (hurry.aborted) resolve();
      hurry.addEventListener("abort", () => resolve());
      return systemClock.after(finishTimeout, resolve);
    });
  } finally {
    await link.call("leave", undefined).catch((error: unknown) => {
      // With no worker to leave through, all that remains is to stop trying for one.
      if (!hasCode(error, "CLOSED")) link.close();
    });
    staying.abort();
    await closed;
  }
}
