import type { Tokens } from "../acl/tokens.js";
import type { Caller } from "../rpc/caller.js";
import { isRefusal } from "../rpc/server-errors.js";
import { type Cancel, repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { messageOf } from "../runtime/errors.js";
import type { Membership } from "./membership/membership.js";

/** Consul's pace: the whole pool sends the servers no more than 64 updates a second. */
const MIN_INTERVAL_MS = 15_000;
const UPDATES_PER_SECOND = 64;

/** Sends our network coordinate to the catalog, for `consul rtt` and `?near`. */
export function publishCoordinates(
  context: Context,
  membership: Membership,
  caller: Caller,
  tokens: Tokens,
): Cancel {
  const { clock, random, log } = context;
  let warned = false;
  const delayMs = (): number =>
    Math.max(MIN_INTERVAL_MS, (membership.size * 1000) / UPDATES_PER_SECOND) * (1 + random());
  return repeat(clock, delayMs, () => {
    if (membership.state.phase !== "member") return;
    const update = { Node: membership.self.name, Coord: membership.coordinate(), Token: tokens.forAgent() };
    caller.call("Coordinate.Update", update, { retry: false }).catch((error: unknown) => {
      const level = isRefusal(error) && !warned ? "warn" : "debug";
      warned ||= isRefusal(error);
      log[level]({ reason: messageOf(error) }, "our network coordinate was not stored");
    });
  });
}
