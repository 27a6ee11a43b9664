import type { Server } from "../../rpc/caller.js";
import { RpcClient } from "../../rpc/client.js";
import { openLink, type Securer } from "../../rpc/link.js";
import type { TlsCredentials } from "../../rpc/tls/credentials.js";
import { isVerdictOnOurs } from "../../rpc/tls/refusals.js";
import { systemTrust } from "../../rpc/tls/system-trust.js";
import type { GoTime } from "../../rpc/types.js";
import type { Context } from "../../runtime/context.js";
import { hasCode, TsagentError } from "../../runtime/errors.js";
import { Jwt } from "../jwt.js";
import { parseLoginAddress, post } from "./https.js";
import type { LoginSettings } from "./settings.js";

/** Longer than a server holds a call while it has no leader. */
const TIMEOUT_MS = 10_000;

export interface LoginRoutes {
  rpc: Pick<RpcClient, "call" | "servers">;
  tls: TlsCredentials | undefined;
  localAddress: string | undefined;
  datacenter: string;
  node: string;
}

export interface IssuedToken {
  secret: string;
  /** By the servers' clock alone. Infinity if the auth method sets no `MaxTokenTTL`. */
  lifeMs: number;
}

interface LoginReply {
  SecretID?: unknown;
  CreateTime?: GoTime | string;
  ExpirationTime?: GoTime | string | null;
}

/** Logs in to one auth method and out again: over RPC where that works, and otherwise through the HTTPS API. */
export class AuthMethod {
  readonly jwt: Jwt;
  readonly #context: Context;
  readonly #name: string;
  readonly #address: URL | undefined;
  readonly #routes: LoginRoutes;

  constructor(context: Context, { method, bearerFile, address }: LoginSettings, routes: LoginRoutes) {
    this.jwt = new Jwt(context.clock, { file: bearerFile }, context.nameSetting("tsagent.login.bearer_file"));
    this.#context = context;
    this.#name = method!;
    this.#address = address ? parseLoginAddress(address) : undefined;
    this.#routes = routes;
  }

  /** Whether there is anybody to ask yet. */
  get isInReach(): boolean {
    return this.#address !== undefined || this.#routes.rpc.servers().length > 0;
  }

  async logIn(signal: AbortSignal): Promise<IssuedToken> {
    const { datacenter, node } = this.#routes;
    const options = { signal, timeoutMs: TIMEOUT_MS };
    const reply = await this.jwt.present((BearerToken) => {
      const Auth = { AuthMethod: this.#name, BearerToken, Meta: { node } };
      return this.#send(
        (rpc) => rpc.call("ACL.Login", { Datacenter: datacenter, Auth }, options),
        () => this.#post("login", { body: Auth }, signal),
      );
    });
    const { SecretID, CreateTime, ExpirationTime } = (reply ?? {}) as LoginReply;
    const lifeMs = ExpirationTime ? millisecondsOf(ExpirationTime) - millisecondsOf(CreateTime) : Infinity;
    if (typeof SecretID !== "string" || !SecretID || !(lifeMs > 0))
      throw new TsagentError("MALFORMED", "the reply holds no token");
    return { secret: SecretID, lifeMs };
  }

  /** A token that is already gone counts as logged out. */
  async logOut(token: string, signal: AbortSignal): Promise<void> {
    const options = { signal, timeoutMs: TIMEOUT_MS, idempotent: true };
    try {
      await this.#send(
        (rpc) => rpc.call("ACL.Logout", { Datacenter: this.#routes.datacenter, Token: token }, options),
        () => this.#post("logout", { token }, signal),
      );
    } catch (error) {
      if (!hasCode(error, "TOKEN_NOT_FOUND")) throw error;
    }
  }

  async #send(
    overRpc: (rpc: LoginRoutes["rpc"]) => Promise<unknown>,
    overHttps: () => Promise<unknown>,
  ): Promise<unknown> {
    const { rpc, tls } = this.#routes;
    if (tls?.awaitsCertificate) return this.#address ? overHttps() : this.#withoutCertificate(tls, overRpc);
    try {
      return await overRpc(rpc);
    } catch (error) {
      if (!this.#address || !hasCode(error, "NO_SERVERS", "TLS_FAILED")) throw error;
      return overHttps();
    }
  }

  /** The agent's own client waits for auto_encrypt, which waits for our token. */
  async #withoutCertificate(
    tls: TlsCredentials,
    overRpc: (rpc: RpcClient) => Promise<unknown>,
  ): Promise<unknown> {
    const { localAddress } = this.#routes;
    let wantsCertificate = false;
    const securerFor = (server: Server): Securer => {
      const securer = tls.securerFor(server)!; // auto_encrypt implies TLS.
      const explain: Securer["explain"] = (error, afterHandshake) => {
        wantsCertificate = isVerdictOnOurs(error, afterHandshake);
        return securer.explain(error, afterHandshake);
      };
      return { ...securer, explain };
    };
    const rpc = new RpcClient(this.#context, {
      dial: (server, events) => openLink(server, { tls: securerFor(server), localAddress }, events),
    });
    rpc.setServers(this.#routes.rpc.servers());
    try {
      return await overRpc(rpc);
    } catch (error) {
      if (!hasCode(error, "TLS_FAILED") || !wantsCertificate) throw error;
      const address = this.#context.nameSetting("tsagent.login.address");
      throw new TsagentError(
        "TLS_FAILED",
        `the servers want a certificate before a login, and a token before a certificate: set ${address} to their HTTPS API`,
      );
    } finally {
      rpc.close();
    }
  }

  #post(route: string, content: { body?: object; token?: string }, signal: AbortSignal): Promise<unknown> {
    const { tls, localAddress, datacenter } = this.#routes;
    const url = new URL(this.#address!);
    url.pathname = `${url.pathname.replace(/\/$/, "")}/v1/acl/${route}`;
    url.searchParams.set("dc", datacenter);
    // Stated, so that NODE_TLS_REJECT_UNAUTHORIZED in the host application cannot turn it off.
    const trust = { ...(tls?.forServersApi() ?? { secureContext: systemTrust() }), rejectUnauthorized: true };
    const request = { ...content, url, tls: trust, localAddress, timeoutMs: TIMEOUT_MS };
    return post(this.#context.clock, request, signal);
  }
}

/** From JSON's text, or from Go's binary form: a version byte, seconds and nanoseconds. Only differences count. */
function millisecondsOf(time: LoginReply["CreateTime"]): number {
  if (!Buffer.isBuffer(time)) return Date.parse(String(time));
  return Number(time.readBigInt64BE(1)) * 1000 + time.readInt32BE(9) / 1e6;
}
