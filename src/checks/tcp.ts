import type { Attempt, Outcome, ProbeOf } from "./attempt.js";
import { dial, parseCheckAddress } from "./dial.js";

export async function checkTcp(probe: ProbeOf<"tcp">, attempt: Attempt): Promise<Outcome> {
  await dial(parseCheckAddress(probe.address), probe.useTls ? probe : undefined, attempt);
  return {
    status: "passing",
    output: `${probe.useTls ? "TCP+TLS" : "TCP"} connect ${probe.address}: Success`,
  };
}
