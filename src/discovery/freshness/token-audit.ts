import type { ArgsOf, Method, ReplyOf } from "../../rpc/methods.js";
import { means } from "../../rpc/server-errors.js";
import type { AclToken, RaftIndex } from "../../rpc/types.js";
import type { Context } from "../../runtime/context.js";
import { hasCode } from "../../runtime/errors.js";
import type { Upstream } from "../upstream.js";
import { Rounds } from "./rounds.js";

/** An audit comes between three quarters of this and all of it after the last. */
export const AUDIT_MS = 45_000;
/** Servers outside the primary datacenter go on using a token's old rights for `acl.token_ttl`, 30 s by default. */
const SERVER_CACHE_MS = 32_000;
const CALL_OPTIONS = { timeoutMs: 5_000, retry: false };
/** The secret under which the servers know a request with no token. */
export const ANONYMOUS = "anonymous";

const DEAD = "dead";
const NO_ACLS = "no ACLs";

export interface TokenAuditOptions {
  /** `rights` notices any edit, `life` only that the token is gone, and `blind` assumes an edit in each round. */
  depth: "rights" | "life" | "blind";
  changed(): void;
  stopped(): void;
}

/**
 * Notices when what a token may read changes. That wakes no blocking query, so we look at the token, its roles and
 * its policies, as Consul's own client does to keep its cache of them.
 */
export class TokenAudit {
  readonly rounds: Rounds;
  readonly #context: Context;
  readonly #upstream: Upstream;
  readonly #secret: string;
  readonly #options: TokenAuditOptions;
  /** Text that changes whenever the rights may have. */
  #revision: string | undefined;
  /** When the last change is told a second time, because the answers that followed it may have had the old rights. */
  #repeatAt = Infinity;

  constructor(context: Context, upstream: Upstream, secret: string, options: TokenAuditOptions) {
    this.#context = context;
    this.#upstream = upstream;
    this.#secret = secret || ANONYMOUS;
    this.#options = options;
    this.rounds = new Rounds(context.clock, {
      delayMs: () => AUDIT_MS * (1 - context.random() / 4),
      run: () => this.#round(),
      stopped: options.stopped,
    });
  }

  /** Whether the servers do not know the token: it was deleted, has expired, or never was. */
  get isDead(): boolean {
    return this.#revision === DEAD;
  }

  /** False only once the servers have said so. */
  get aclsAreOn(): boolean {
    return this.#revision !== NO_ACLS;
  }

  async #round(): Promise<void> {
    const before = this.#revision;
    this.#revision = (await this.#readRevision()) ?? before;
    const now = this.#context.clock.now();
    const hasChanged = this.#revision !== before && !this.rounds.first;
    if (!hasChanged && now < this.#repeatAt) return;
    const mayBeCached = hasChanged && this.#options.depth === "rights" && this.aclsAreOn;
    this.#repeatAt = mayBeCached ? now + SERVER_CACHE_MS : Infinity;
    this.#options.changed();
  }

  /** Undefined if no server answers. */
  async #readRevision(): Promise<string | undefined> {
    const unknowable = `unknown in the round of ${Math.floor(this.#context.clock.now() / (AUDIT_MS / 2))}`;
    if (this.#options.depth === "blind") return unknowable;
    try {
      // A follower may not have a new token yet, so only the leader may call one dead.
      const token = (await this.#readToken(true)) ?? (await this.#readToken(false));
      if (!token) return DEAD;
      return this.#options.depth === "life" ? "alive" : await this.#revisionOf(token);
    } catch (error) {
      if (!hasCode(error, "SERVER_ERROR", "PERMISSION_DENIED")) return undefined;
      return means(error, "ACLs are off") ? NO_ACLS : unknowable;
    }
  }

  async #readToken(AllowStale: boolean): Promise<AclToken | null> {
    const args = { TokenID: this.#secret, TokenIDType: "secret" as const, AllowStale };
    try {
      return (await this.#call("ACL.TokenRead", args)).Token;
    } catch (error) {
      if (hasCode(error, "TOKEN_NOT_FOUND")) return null;
      throw error;
    }
  }

  async #revisionOf(token: AclToken): Promise<string> {
    const RoleIDs = idsOf(token.Roles);
    const roles = RoleIDs.length ? ((await this.#call("ACL.RoleResolve", { RoleIDs })).Roles ?? []) : [];
    const PolicyIDs = [token, ...roles].flatMap(({ Policies }) => idsOf(Policies));
    const policies = PolicyIDs.length
      ? ((await this.#call("ACL.PolicyResolve", { PolicyIDs })).Policies ?? [])
      : [];
    const versionOf = ({ CreateIndex, ModifyIndex }: RaftIndex): string => `${CreateIndex}-${ModifyIndex}`;
    return [token, ...roles, ...policies].map(versionOf).sort().join();
  }

  #call<M extends Method>(method: M, args: ArgsOf<M>): Promise<ReplyOf<M>> {
    this.#context.counters.add("freshness_checks");
    return this.#upstream.call(method, { Token: this.#secret, AllowStale: true, ...args }, CALL_OPTIONS);
  }
}

function idsOf(links: { ID: string }[] | null): string[] {
  return links?.map(({ ID }) => ID) ?? [];
}
