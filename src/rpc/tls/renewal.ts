// When a certificate that the servers issued must be replaced.
import type { Context } from "../../runtime/context.js";
import { hasCode } from "../../runtime/errors.js";
import { backoffMs, type Random } from "../../runtime/random.js";
import { sleep } from "../../runtime/wait.js";
import type { Caller } from "../caller.js";
import type { CaRoots } from "../types.js";
import { parseCertificate } from "./files.js";

/** Every agent hears of a new root at once, and servers limit the rate of signing. The old root still holds. */
export const ROTATION_SPREAD_MS = 10_000;
const MIN_ROOTS_INTERVAL_MS = 1_000;
const MAX_BACKOFF_MS = 30_000;

/** The age at which to renew. It comes from the certificate's own span, which a wrong wall clock cannot distort. */
export function renewalAgeMs(cert: string, random: Random): number {
  const { validFrom, validTo } = parseCertificate(cert);
  return (Date.parse(validTo) - Date.parse(validFrom)) * (0.6 + 0.3 * random());
}

/** Resolves when the servers' CA has another root than `rootId`, or TLS to them fails. Rejects only when aborted. */
export async function watchRoots(
  { clock, random }: Context,
  rpc: Caller,
  { datacenter, rootId }: { datacenter: string; rootId: string },
  signal: AbortSignal,
): Promise<"rotated" | "rejected"> {
  let index: CaRoots["Index"] = 0;
  let failures = 0;
  for (;;) {
    try {
      // The roots are public, so this needs no token, and outlives any.
      const args = { Datacenter: datacenter, AllowStale: true, MinQueryIndex: index };
      const roots: CaRoots = await rpc.call("ConnectCA.Roots", args, { signal });
      if (roots.ActiveRootID && roots.ActiveRootID !== rootId) return "rotated";
      index = roots.Index || 1;
      failures = 0;
    } catch (error) {
      // The servers were replaced, or this machine slept through the certificate's end.
      if (hasCode(error, "TLS_FAILED")) return "rejected";
      index = 0;
      failures++;
    }
    await sleep(clock, backoffMs(random, failures, MIN_ROOTS_INTERVAL_MS, MAX_BACKOFF_MS), signal);
  }
}
