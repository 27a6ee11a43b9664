// Tries the JWT as the agent would: with auto_config, and with the auth method.
import { AuthMethod } from "../acl/login/auth-method.js";
import { Introduction, isGrantFor } from "../agent/enrolment/introduction.js";
import type { AgentSettings } from "../agent/settings.js";
import { formatDuration } from "../codec/duration.js";
import type { Server } from "../rpc/caller.js";
import { RpcClient } from "../rpc/client.js";
import type { Grant } from "../rpc/tls/initial-configuration.js";
import { means } from "../rpc/server-errors.js";
import type { Context } from "../runtime/context.js";
import { hasCode, messageOf } from "../runtime/errors.js";
import type { Findings } from "./findings.js";
import { type Access, FIX_LEADER, FIX_TLS } from "./servers.js";
import { storedGrant } from "./stored.js";

const NEVER = new AbortController().signal;

/** What the agent would start with, and where it would join. Undefined if it would get nothing. */
export async function examineAutoConfig(
  context: Context,
  findings: Findings,
  settings: AgentSettings,
  { tls, localAddress }: Pick<Access, "tls" | "localAddress">,
): Promise<{ grant: Grant; isFresh: boolean; join: string[] } | undefined> {
  const introduction = new Introduction(context, settings);
  const joinFor = (grant: Grant): string[] => [...introduction.joinAddresses(grant), ...grant.servers];
  try {
    const grant = await introduction.request({ credentials: tls, localAddress });
    const given = [
      "a certificate",
      grant.keys.length > 0 && "the gossip key",
      grant.agentToken && "a new agent token",
    ];
    findings.ok("auto-config", `the servers accept the JWT, and gave ${given.filter(Boolean).join(", ")}`);
    return { grant, isFresh: true, join: joinFor(grant) };
  } catch (error) {
    const stored = storedGrant(settings);
    const canDoWithout = isGrantFor(stored, settings);
    const detail = messageOf(error) + (canDoWithout ? "; the agent would use what it has stored" : "");
    findings.trouble(canDoWithout, "auto-config", detail, autoConfigAdvice(error, settings));
    return canDoWithout ? { grant: stored, isFresh: false, join: joinFor(stored) } : undefined;
  }
}

function autoConfigAdvice(error: unknown, { node }: AgentSettings): string {
  if (hasCode(error, "PERMISSION_DENIED"))
    return `give a fresh JWT that the servers' auto_config.authorization accepts for the node ${JSON.stringify(node)}`;
  if (hasCode(error, "UNSUPPORTED")) return "set connect { enabled = true } on every server";
  if (hasCode(error, "CONNECTION_FAILED", "TIMEOUT"))
    return "give the servers' RPC port (8300) in auto_config.server_addresses, and allow TCP to it";
  return (
    commonAdvice(error) ??
    "turn auto_config.authorization on at the servers (Consul 1.8.1 or later), and give their datacenter"
  );
}

function commonAdvice(error: unknown): string | undefined {
  if (hasCode(error, "INVALID_CONFIG")) return "give the path of a file that holds the JWT and nothing else";
  if (hasCode(error, "TLS_FAILED")) return FIX_TLS;
  if (hasCode(error, "RATE_LIMITED")) return "the servers are shedding load: try again, or raise their limit";
  return hasCode(error, "NO_LEADER") ? FIX_LEADER : undefined;
}

/** One login, whose token serves the other checks and is then logged out. */
export class LoginTrial {
  readonly #findings: Findings;
  readonly #settings: AgentSettings;
  readonly #access: Access;
  readonly #rpc: RpcClient;
  readonly #method: AuthMethod | undefined;
  #secret: string | undefined;

  constructor(
    context: Context,
    findings: Findings,
    settings: AgentSettings,
    servers: Server[],
    access: Access,
  ) {
    const { acl, datacenter, node } = settings;
    this.#findings = findings;
    this.#settings = settings;
    this.#access = access;
    this.#rpc = new RpcClient(context, access);
    this.#rpc.setServers(servers);
    this.#method =
      acl?.login && new AuthMethod(context, acl.login, { ...access, rpc: this.#rpc, datacenter, node });
  }

  /** Whether the agent would have its default token. */
  async logIn(): Promise<boolean> {
    if (!this.#method || this.#secret) return true;
    const name = JSON.stringify(this.#settings.acl?.login?.method);
    try {
      const { secret, lifeMs } = await this.#method.logIn(NEVER);
      this.#secret = secret;
      this.#access.tokens.grant("default", secret);
      if (lifeMs < Infinity) {
        this.#findings.ok("login", `${name} gave a token for ${formatDuration(Math.round(lifeMs))}`);
      } else {
        const detail = `${name} gives tokens that never expire, so each crash leaves one behind`;
        this.#findings.warn("login", detail, "set MaxTokenTTL on the auth method");
      }
      return true;
    } catch (error) {
      this.#findings.fault(
        "login",
        `cannot log in to ${name}: ${messageOf(error)}`,
        loginAdvice(error, name),
      );
      return false;
    }
  }

  async end(): Promise<void> {
    try {
      if (this.#secret) await this.#method!.logOut(this.#secret, NEVER);
    } catch (error) {
      this.#findings.warn("login", `cannot log out: ${messageOf(error)}`, "look at the servers' logs");
    } finally {
      this.#rpc.close();
    }
  }
}

function loginAdvice(error: unknown, name: string): string {
  if (means(error, "ACLs are off")) return "turn ACLs on at the servers, or leave out --login-method";
  if (hasCode(error, "TOKEN_NOT_FOUND"))
    return "correct --login-method; `consul acl auth-method list` shows the names";
  if (hasCode(error, "PERMISSION_DENIED"))
    return `add a binding rule to ${name} whose selector matches the JWT's claims, and whose role exists`;
  if (hasCode(error, "CONNECTION_FAILED", "TIMEOUT", "MALFORMED", "TLS_FAILED"))
    return "give the servers' HTTPS API as --login-address, with a certificate from our CA, and allow TCP to it";
  return (
    commonAdvice(error) ?? `give a fresh JWT with the issuer, audience and signing key that ${name} expects`
  );
}
