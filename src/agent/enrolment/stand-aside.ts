import type { Login } from "../../acl/login/login.js";
import { TsagentError } from "../../runtime/errors.js";
import type { Agent } from "../agent.js";

/**
 * With no token left, a service that fails would stay listed as healthy for as long as we answer probes. Gossip
 * needs no token, so we fall silent there, and the servers mark the whole node as failed until we can write again.
 */
export function standAsideWithoutToken({ local, tokens, membership }: Agent, login: Login): void {
  let isAside = false;
  const hasUntoldFailure = (): boolean => {
    const untold = local.backlog
      .changes()
      .filter(({ isBadNews, refusal }) => isBadNews && refusal?.code === "TOKEN_NOT_FOUND");
    if (untold.length === 0) return false;
    return (
      untold.some(({ removal }) => removal) ||
      [...local.checks.values()].some(({ entry }) => entry.Status === "critical")
    );
  };
  const look = (): void => {
    // In an outage we rejoin, because only gossip can lead us to new servers.
    const isLockedOut =
      !login.hasLiveToken && login.setbacks.wasRefused && tokens.forAgent() === login.state.current?.secret;
    if (isAside && !isLockedOut) {
      isAside = false;
      membership.start();
    } else if (isLockedOut && membership.state.phase === "member" && hasUntoldFailure()) {
      isAside = true;
      const why =
        "a service has failed and we have no token to say so: staying out of the pool until a login";
      membership.standAside(new TsagentError("LOGIN_FAILED", why));
    }
  };
  for (const topic of [login.changed, local.backlog.troubleChanged, tokens.changed]) topic.on(look);
}
