// Node has no names for real-time signals and cannot catch them. The single executable's launcher catches them for it.
import { signalPipe } from "./environment.js";

/** As Docker and glibc count them. */
const SIGRTMIN = 34;
const SIGRTMAX = 64;

/** In order, from SIGRTMIN. To `process.on` these are ordinary events. */
export const REAL_TIME_SIGNALS = Array.from({ length: SIGRTMAX - SIGRTMIN + 1 }, (_, offset) =>
  offset === 0 ? "SIGRTMIN" : `SIGRTMIN+${offset}`,
) as NodeJS.Signals[];

/** Undefined for any other signal. */
export function realTimeNumberOf(signal: NodeJS.Signals | 0): number | undefined {
  const offset = REAL_TIME_SIGNALS.indexOf(signal as NodeJS.Signals);
  return offset < 0 ? undefined : SIGRTMIN + offset;
}

/** Has `process` emit the signals that the launcher catches, as it does any other. */
export function emitRealTimeSignals(): void {
  const fd = signalPipe();
  if (fd === undefined) return;
  const { Socket } = process.getBuiltinModule("node:net");
  new Socket({ fd, writable: false }).unref().on("data", (numbers: Buffer) => {
    for (const number of numbers) process.emit(REAL_TIME_SIGNALS[number - SIGRTMIN]!);
  });
}
