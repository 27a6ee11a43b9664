// Only an agent that logs in or uses auto_config loads this folder. scripts/build-library.ts keeps it out of the
// library's smaller engine.
import { AuthMethod } from "../../acl/login/auth-method.js";
import { LoginGate } from "../../acl/login/gate.js";
import { Login, type LoginState } from "../../acl/login/login.js";
import type { Server } from "../../rpc/caller.js";
import type { Grant } from "../../rpc/tls/initial-configuration.js";
import { hasCode, type TsagentError } from "../../runtime/errors.js";
import { Topic } from "../../runtime/topic.js";
import type { DataDir } from "../../store/data-dir.js";
import type { Agent } from "../agent.js";
import { AutoConfig } from "./auto-config.js";
import { standAsideWithoutToken } from "./stand-aside.js";

export { checkEnrolment } from "./settings.js";

const REPLICA_TIMEOUT_MS = 1_000;

/** Plain data with secrets in it, from which the library's next worker carries on without the JWT. */
export interface Credentials {
  login?: LoginState;
  grant?: Grant;
}

/** Turns the container's JWT into the agent's credentials, by logging in, by auto_config, or by both. */
export class Enrolment {
  /** `credentials` or `problem` may differ. */
  readonly changed = new Topic();
  /** A renewal has failed, and what we hold still works. Each reason is given once. */
  readonly warnings = new Topic<TsagentError>();
  readonly #agent: Agent;
  readonly #login: Login | undefined;
  readonly #autoConfig: AutoConfig | undefined;

  constructor(agent: Agent, dir: DataDir | undefined) {
    const { acl, autoConfig } = agent.settings;
    this.#agent = agent;
    this.#login = acl?.login && connectLogin(agent);
    this.#autoConfig = autoConfig && new AutoConfig(agent, dir?.autoConfig);
    for (const part of [this.#login, this.#autoConfig]) {
      part?.changed.on(() => this.changed.emit());
      part?.setbacks.reported.on((failure) => part.problem ?? this.warnings.emit(failure));
    }
  }

  get credentials(): Credentials {
    return { login: this.#login?.state, grant: this.#autoConfig?.grant };
  }

  /** Why we lack a credential, once a request for it has failed. */
  get problem(): TsagentError | undefined {
    return this.#autoConfig?.problem ?? this.#login?.problem;
  }

  /** `problem`, or what we are waiting for. Undefined while a login waits for a server: the join says why. */
  get notReadyReason(): string | undefined {
    if (this.problem) return this.problem.message;
    if (this.#autoConfig && !this.#autoConfig.grant) return "auto_config is under way";
    const isLoggingIn = this.#login?.hasLiveToken === false && this.#agent.servers.list().length > 0;
    return isLoggingIn ? "a login is under way" : undefined;
  }

  /** What anybody may be told. While we lack a credential, we may be unable to tell who is asking. */
  get publicReason(): string | undefined {
    if (!this.problem) return undefined;
    return `${this.#autoConfig?.problem ? "auto_config failed" : "cannot log in"}: the log says why`;
  }

  /** Also starts the join, which under auto_config must wait for the gossip key. */
  start({ login, grant }: Credentials = {}): void {
    this.#login?.start(login);
    if (this.#autoConfig) this.#autoConfig.start(grant);
    else this.#agent.membership.start();
  }

  /** Logs out, so the way to the servers must still be open. Never rejects. */
  async close(): Promise<void> {
    this.#autoConfig?.close();
    await this.#login?.close();
  }
}

function connectLogin(agent: Agent): Login {
  const { context, settings, servers, tokens, discovery, watches, membership } = agent;
  const { rpc, tls, localAddress } = servers;
  const { datacenter, node } = settings;
  const method = new AuthMethod(context, settings.acl!.login!, { rpc, tls, localAddress, datacenter, node });
  const gate = new LoginGate({
    tokens,
    // With no server there is no login to wait for, and the call goes on to fail with NO_SERVERS.
    firstToken: async (signal) => (servers.list().length > 0 ? login.firstToken(signal) : undefined),
    assertNotOutlasted: (secret) => login.assertNotOutlasted(secret),
    refused: (secret) => discovery.ownTokens.check(secret),
  });
  const login: Login = new Login(context, {
    method,
    tokens,
    rpc,
    isReplicated: (secret) => isReplicated(agent, secret),
    isInUse: (secret) => gate.isInUse(secret),
    poolSize: () => membership.size,
  });
  servers.gate = gate;
  discovery.ownTokens.changed.on(() => {
    const { current } = login.state;
    if (current && discovery.ownTokens.isDead(current.secret)) login.noteDeath();
  });
  membership.userEvents.on(({ name }) => name === "consul:new-leader" && login.setbacks.serversChanged());
  // Watches that failed for lack of a token need not sit out their backoff.
  tokens.changed.on(() => watches.retryNow());
  standAsideWithoutToken(agent, login);
  return login;
}

/** Whether the token has reached the servers. One that does not answer is not waited for. */
async function isReplicated({ servers }: Agent, secret: string): Promise<boolean> {
  if (servers.tls?.awaitsCertificate) return true;
  const args = { Datacenter: servers.datacenter, Token: secret, TokenID: secret, AllowStale: true };
  const knows = (server: Server): Promise<boolean> =>
    servers.rpc
      .call("ACL.TokenRead", { ...args, TokenIDType: "secret" }, { server, timeoutMs: REPLICA_TIMEOUT_MS })
      .then(
        ({ Token }) => Boolean(Token),
        (error: unknown) => !hasCode(error, "TOKEN_NOT_FOUND"),
      );
  return (await Promise.all(servers.rpc.serversInUse().map(knows))).every(Boolean);
}
