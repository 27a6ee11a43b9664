import type { AgentSettings } from "../agent/settings.js";
import type { Tokens } from "../acl/tokens.js";
import type { Caller } from "../rpc/caller.js";
import { means } from "../rpc/server-errors.js";
import { hasCode, messageOf } from "../runtime/errors.js";
import { count, type Findings } from "./findings.js";

export const RENEW_TOKEN =
  "it was deleted, has expired, or is an accessor ID: give the SecretID of a live token";

/** One right that one token must have. */
interface Need {
  token: string;
  /** Names the token without showing it. */
  holder: string;
  resource: "node" | "service";
  name: string;
  access: "read" | "write";
  /** What goes wrong without it. */
  otherwise: string;
  /** Whether services are listed even so. */
  optional?: boolean;
}

export function rule(resource: string, name: string, access: string): string {
  return `${resource} ${JSON.stringify(name)} { policy = "${access}" }`;
}

export function addRule(holder: string, missing: string): string {
  return `add to a policy of ${holder}: ${missing}`;
}

function needsOf({ node, services = [], checks = [] }: AgentSettings, tokens: Tokens): Need[] {
  const fallback = tokens.get("default") ? "the default token" : "the anonymous token";
  const agent = { token: tokens.forAgent(), holder: tokens.get("agent") ? "the agent token" : fallback };
  const registrar = (own: string | undefined, owner: string): Pick<Need, "token" | "holder"> => ({
    token: tokens.forRegistration(own, "config"),
    holder: own ? `the token of ${owner}` : tokens.get("registration") ? "the registration token" : fallback,
  });

  const needs: Need[] = [
    {
      ...agent,
      resource: "node",
      name: node,
      access: "write",
      otherwise: "the node's metadata and coordinate are not stored",
    },
  ];
  for (const { name, token, checks: own = [] } of services) {
    const service = { resource: "service", name } as const;
    const owner = `service ${JSON.stringify(name)}`;
    needs.push({ ...registrar(token, owner), ...service, access: "write", otherwise: "it is not listed" });
    const otherwise = "it is written again at every comparison, and a leftover of it is never removed";
    needs.push({ ...agent, ...service, access: "read", otherwise, optional: true });
    for (const check of own.filter((each) => each.token && each.token !== token)) {
      const holder = registrar(check.token, `a check of ${owner}`);
      needs.push({ ...holder, ...service, access: "write", otherwise: "that check is not listed" });
    }
  }
  for (const { id, name, token, serviceId } of checks) {
    const service = services.find((each) => (each.id || each.name) === serviceId);
    const owner = `check ${JSON.stringify(id || name)}`;
    needs.push({
      ...registrar(token, owner),
      resource: service ? "service" : "node",
      name: service?.name ?? node,
      access: "write",
      otherwise: `${owner} is not listed`,
    });
  }
  return needs;
}

/** Asks the servers about each right that the configured writes need. It writes nothing. */
export async function examineTokens(
  findings: Findings,
  caller: Caller,
  settings: AgentSettings,
  tokens: Tokens,
): Promise<void> {
  const needs = needsOf(settings, tokens);
  let granted = 0;
  for (const token of new Set(needs.map((need) => need.token))) {
    const own = needs.filter((need) => need.token === token);
    const Requests = own.map(({ resource, name, access }) => ({
      Resource: resource,
      Segment: name,
      Access: access,
    }));
    try {
      const args = { Datacenter: settings.datacenter, Token: token, Requests };
      const answers = await caller.call("ACL.Authorize", args);
      const lacking = own.filter((_, index) => !answers?.[index]?.Allow);
      for (const need of lacking) reportLack(findings, need);
      granted += own.length - lacking.length;
    } catch (error) {
      if (means(error, "ACLs are off")) return findings.ok("tokens", "ACLs are off");
      const { holder } = own[0]!;
      if (hasCode(error, "TOKEN_NOT_FOUND"))
        findings.fault("tokens", `the servers do not know ${holder}`, RENEW_TOKEN);
      else
        findings.fault(
          "tokens",
          `cannot ask about ${holder}: ${messageOf(error)}`,
          "look at the servers' logs",
        );
    }
  }
  if (granted === needs.length)
    findings.ok("tokens", `the servers grant all that is needed (${count(granted, "right")})`);
  if (!settings.acl?.enabled) {
    const detail = "the servers use ACLs, but our own HTTP routes would let any caller in";
    findings.warn("tokens", detail, "set acl.enabled, unless the HTTP API is off");
  }
}

function reportLack(findings: Findings, { holder, resource, name, access, otherwise, optional }: Need): void {
  const detail = `${holder} may not ${access} ${resource} ${JSON.stringify(name)}, so ${otherwise}`;
  findings.trouble(optional === true, "tokens", detail, addRule(holder, rule(resource, name, access)));
}
