import type { Login } from "../../acl/login/login.js";
import type { Change } from "../../catalog/backlog.js";
import { hasCode, TsagentError } from "../../runtime/errors.js";
import type { Agent } from "../agent.js";

/**
 * With no token left, a service that fails would stay listed as healthy for as long as we answer probes. Gossip
 * needs no token, so we fall silent there, and the servers mark the whole node as failed until we can write again.
 */
export function standAsideWithoutToken(agent: Agent, login: Login): void {
  const { local, tokens, membership, servers } = agent;
  const heldTokens = (): string => `${tokens.forAgent()} ${tokens.get("default")}`;
  let uselessTokens = "";

  const look = (): void => {
    // In an outage we stay in the pool, or rejoin it, because only gossip can lead us to new servers.
    const isOutage = login.setbacks.wasOutage || servers.list().length === 0;
    if (membership.isAside) {
      // An agent that has begun to leave writes no more, so it could not correct what it would revive.
      const isLeaving = hasCode(local.backlog.obstacle, "CLOSED");
      if (!isLeaving && (isOutage || heldTokens() !== uselessTokens)) membership.start();
      return;
    }
    if (isOutage || login.hasLiveToken || !login.setbacks.wasRefused) return;
    const untold = membership.state.phase === "member" && whatIsUntold(agent, login);
    if (!untold) return;
    uselessTokens = heldTokens();
    membership.standAside(
      new TsagentError("LOGIN_FAILED", `${untold}: staying out of the pool until a login`),
    );
  };

  for (const topic of [
    login.changed,
    local.backlog.troubleChanged,
    tokens.changed,
    servers.listChanged,
    membership.attemptEnded,
  ])
    topic.on(look);
}

/** Why the catalog may list a service that cannot serve, if no token of ours can put that right. */
function whatIsUntold({ local, tokens, membership }: Agent, login: Login): string | undefined {
  const { backlog } = local;
  const inherited = "an earlier run may have left services listed, and we have no token to correct them";
  if (!tokens.get("default")) {
    const awaitsLogin = hasCode(backlog.obstacle, "NO_SERVERS");
    return membership.succeedsEarlierRun && awaitsLogin ? inherited : undefined;
  }
  // With an agent token of its own, catalog sync takes the service out.
  if (tokens.forAgent() !== login.state.current?.secret) return undefined;

  const refused = backlog.changes().filter(({ refusal }) => refusal?.code === "TOKEN_NOT_FOUND");
  const hasCritical = [...local.checks.values()].some(({ entry }) => entry.Status === "critical");
  const isFailure = ({ isBadNews, removal }: Change): boolean => isBadNews && (hasCritical || !!removal);
  if (refused.some(isFailure)) return "a service has failed and we have no token to say so";
  return membership.succeedsEarlierRun && !backlog.wasCompared && refused.length > 0 ? inherited : undefined;
}
