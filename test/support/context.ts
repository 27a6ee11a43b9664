import { createContext } from "../../src/runtime/context.js";
import { ManualClock } from "./manual-clock.js";

/** Mulberry32. */
export function seededRandom(seed: number) {
  let state = seed >>> 0;
  return () => {
    state = (state + 0x6d2b79f5) >>> 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
}

export function recordingLogger() {
  const lines: { level: string; message: string; fields: Record<string, unknown> }[] = [];
  const at = (level: string) => (fields, message) => void lines.push({ level, message, fields });
  return { lines, debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

/** A context on a virtual clock, with seeded randomness and a log that can be read back. */
export function manualContext(seed = 1) {
  const clock = new ManualClock();
  const log = recordingLogger();
  return { ...createContext({ random: seededRandom(seed) }), clock, log };
}
