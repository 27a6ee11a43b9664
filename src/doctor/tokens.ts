import type { AgentSettings } from "../agent/settings.js";
import type { Tokens } from "../acl/tokens.js";
import type { Caller } from "../rpc/caller.js";
import { means } from "../rpc/server-errors.js";
import { hasCode, messageOf } from "../runtime/errors.js";
import { count, type Findings } from "./findings.js";
import type { Read, Reads } from "./reads.js";

export const RENEW_TOKEN =
  "it was deleted, has expired, or is an accessor ID: give the SecretID of a live token";

/** One right that one token must have. */
interface Need {
  token: string;
  /** Names the token without showing it. */
  holder: string;
  /** The kind of rule, such as `key_prefix`. */
  resource: "node" | Read["rule"];
  name: string;
  access: "read" | "write";
  /** What goes wrong without it. */
  otherwise: string;
  /** Whether the agent may do its work even so. */
  optional?: boolean;
}

export function rule(resource: string, name: string, access: string): string {
  return `${resource} ${JSON.stringify(name)} { policy = "${access}" }`;
}

export function addRule(holder: string, missing: string): string {
  return `add to a policy of ${holder}: ${missing}`;
}

function defaultHolder({ acl }: AgentSettings, tokens: Tokens): string {
  if (acl?.login) return "the token from the login";
  return tokens.get("default") ? "the default token" : "the anonymous token";
}

function needsToWrite(settings: AgentSettings, tokens: Tokens): Need[] {
  const { node, services = [], checks = [] } = settings;
  const fallback = defaultHolder(settings, tokens);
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

function needsToRead(settings: AgentSettings, tokens: Tokens, reads: Read[]): Need[] {
  const needs = reads.flatMap(({ rule, name, reader, token }): Need[] => {
    const need = {
      token: token ?? tokens.get("default"),
      holder: token ? `the token of ${reader}` : defaultHolder(settings, tokens),
      access: "read" as const,
    };
    // The rules for some of the names may be all that was meant.
    const optional = name === "";
    const own = { ...need, resource: rule, name, otherwise: `${reader} does not see it`, optional };
    if (rule !== "service") return [own];
    const otherwise = "instances on the nodes that it may not read are hidden";
    return [own, { ...need, resource: "node_prefix", name: "", otherwise, optional: true }];
  });
  const byRule = needs.map((need): [string, Need] => [`${need.token} ${need.resource} ${need.name}`, need]);
  return [...new Map(byRule).values()];
}

/** Asks the servers about each right that the configured writes and reads need. It writes nothing. */
export async function examineTokens(
  findings: Findings,
  caller: Caller,
  settings: AgentSettings,
  tokens: Tokens,
  reads: Reads,
): Promise<void> {
  const needs = [...needsToWrite(settings, tokens), ...needsToRead(settings, tokens, reads.known)];
  let granted = 0;
  for (const token of new Set(needs.map((need) => need.token))) {
    const own = needs.filter((need) => need.token === token);
    const Requests = own.map(({ resource, name, access }) => ({
      Resource: resource.replace("_prefix", ""),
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
  for (const place of reads.untold) {
    const detail = `${place} works out a name as it runs, so the right to read that is not tested`;
    findings.warn("tokens", detail, "allow read on each name that it can give");
  }
  if (!(settings.acl?.enabled ?? settings.autoConfig)) {
    const detail = "the servers use ACLs, but our own HTTP routes would let any caller in";
    findings.warn("tokens", detail, "set acl.enabled, unless the HTTP API is off");
  }
}

function reportLack(findings: Findings, { holder, resource, name, access, otherwise, optional }: Need): void {
  const detail = `${holder} may not ${access} ${resource} ${JSON.stringify(name)}, so ${otherwise}`;
  findings.trouble(optional === true, "tokens", detail, addRule(holder, rule(resource, name, access)));
}
