/** How SWIM's and Lifeguard's timers scale with the pool. They match memberlist's util.go and suspicion.go, so that all members agree. */
import type { GossipTimings } from "../timings.js";

const SUSPICION_MAX_MULT = 6;
const PUSH_PULL_INTERVAL_MS = 30_000;
const PUSH_PULL_SCALES_ABOVE = 32;

/** How many times one member sends each broadcast. */
export function retransmitLimit({ retransmitMult }: GossipTimings, members: number): number {
  return retransmitMult * Math.ceil(Math.log10(members + 1));
}

export function pushPullIntervalMs(members: number): number {
  const doublings = Math.ceil(Math.log2(members / PUSH_PULL_SCALES_ABOVE));
  return PUSH_PULL_INTERVAL_MS * (1 + Math.max(0, doublings));
}

/** How many further accusers bring a suspicion down to its shortest. None if the pool is too small to supply them. */
export function confirmationsWanted({ suspicionMult }: GossipTimings, members: number): number {
  return members < suspicionMult ? 0 : Math.max(0, suspicionMult - 2);
}

/** How long a suspect has to refute, counted from the first accusation. */
export function suspicionTimeoutMs(timings: GossipTimings, members: number, confirmations: number): number {
  const shortestMs = timings.suspicionMult * Math.max(1, Math.log10(members)) * timings.probeIntervalMs;
  const wanted = confirmationsWanted(timings, members);
  if (confirmations >= wanted) return shortestMs;
  const longestMs = SUSPICION_MAX_MULT * shortestMs;
  return longestMs - ((longestMs - shortestMs) * Math.log(confirmations + 1)) / Math.log(wanted + 1);
}
