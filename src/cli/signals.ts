import { Topic } from "../runtime/topic.js";

export type StopSignal = "SIGTERM" | "SIGINT";

export interface Signals {
  /** The first request to stop. Later ones change nothing, so that they cannot cut a leave short. */
  stop: Promise<StopSignal>;
  hangUp: Topic;
  user1: Topic;
}

let trapped: Signals | undefined;

/** Takes over the signals that would otherwise end the process, or in SIGUSR1's case open Node's debugger. */
export function trapSignals(): Signals {
  if (trapped) return trapped;
  const hangUp = new Topic();
  const user1 = new Topic();
  process.on("SIGHUP", () => hangUp.emit());
  process.on("SIGUSR1", () => user1.emit());
  const stop = new Promise<StopSignal>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"] as const) process.on(signal, () => resolve(signal));
  });
  trapped = { stop, hangUp, user1 };
  return trapped;
}
