import type { Tokens } from "../../acl/tokens.js";
import type { Server } from "../../rpc/caller.js";
import type { ArgsOf, BlockingMethod } from "../../rpc/methods.js";
import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { Topic } from "../../runtime/topic.js";
import type { Upstream } from "../upstream.js";
import { FollowedServer } from "./followed-server.js";
import { LeaderWatch } from "./leader-watch.js";
import type { Rounds } from "./rounds.js";
import { TokenAudit } from "./token-audit.js";

/** The queries of any further token are asked again in each round of audits, whether it has changed or not. */
export const MAX_AUDITED_TOKENS = 64;
/** For so long after a snapshot restore, a caller's blocking query may still carry an index from before it. */
const AFTER_RESTORE_MS = 60_000;

/** The fields of a read that decide what can make its answer wrong without the servers saying so. No token means the default one. */
type Scope = Pick<ArgsOf<BlockingMethod>, "Datacenter" | "Token" | "AllowStale">;

/** Why an open query must be asked again. */
export type Doubt = "moved" | "new leader" | "restored" | "new rights" | "new token";

export interface HoldEvents {
  doubt(reason: Doubt): void;
  stalenessChanged(): void;
}

/** One open query's share in the checks. */
export interface Hold {
  /** Where to send the query. */
  readonly server: Server | undefined;
  readonly token: string;
  /** Set while nothing vouches for the answer. */
  readonly staleSince: number | undefined;
  readonly aclsAreOn: boolean;
  /** Pending until the checks have a first state to compare with. Send the query only after that. */
  readonly settling: Promise<unknown> | undefined;
  /** After a failure: looks at the server and the token now. Never rejects. */
  recheck(): Promise<unknown>;
  release(): void;
}

interface Holder {
  readonly scope: Scope;
  readonly events: HoldEvents;
  readonly leader: LeaderWatch | undefined;
  token: string;
  audit: TokenAudit;
  releaseAudit: Cancel;
}

/**
 * A query that stays open is silent both when nothing changes and when its answer has become wrong. These checks
 * tell the two apart for all open queries at once, so their cost does not grow with the number of queries.
 */
export class Freshness {
  /** A server does not know this token. */
  readonly tokenRefused = new Topic<string>();
  /** The open queries go to another server from now on. */
  readonly moved = new Topic();
  readonly #context: Context;
  readonly #upstream: Upstream;
  readonly #tokens: Pick<Tokens, "get">;
  readonly #followed: FollowedServer;
  readonly #leaders = new Map<string, LeaderWatch>();
  readonly #audits = new Map<string, TokenAudit>();
  readonly #holders = new Set<Holder>();
  #restoredAt = -Infinity;

  constructor(context: Context, upstream: Upstream, tokens: Pick<Tokens, "get" | "changed" | "renewed">) {
    this.#context = context;
    this.#upstream = upstream;
    this.#tokens = tokens;
    this.#followed = new FollowedServer(context, upstream, {
      moved: () => {
        this.moved.emit();
        this.#tell(({ events }) => events.doubt("moved"));
      },
      stalenessChanged: () => this.#tell(({ events }) => events.stalenessChanged()),
    });
    // A renewed token has the same identity, so its answers stay visible while they are fetched again.
    tokens.renewed.on(() => this.#tell((holder) => this.#followDefaultToken(holder, "new rights")));
    tokens.changed.on(() => this.#tell((holder) => this.#followDefaultToken(holder, "new token")));
  }

  /** The server that holds the open queries, if there are any. */
  get server(): Server | undefined {
    return this.#followed.server;
  }

  get wasRestoredLately(): boolean {
    return this.#context.clock.now() - this.#restoredAt < AFTER_RESTORE_MS;
  }

  isLocal({ Datacenter }: Scope): boolean {
    return !Datacenter || Datacenter === this.#upstream.datacenter;
  }

  hold(scope: Scope, events: HoldEvents): Hold {
    const followed = this.#followed;
    const releaseServer = followed.rounds.use();
    // The pulse covers only what the followed server answers itself. A forwarded query needs its leader watched too.
    const isForwarded = !scope.AllowStale || !this.isLocal(scope);
    const leader = isForwarded ? this.#leaderOf(scope.Datacenter || this.#upstream.datacenter) : undefined;
    const releaseLeader = leader?.rounds.use();
    const token = scope.Token ?? this.#tokens.get("default");
    const audit = this.#auditOf(token);
    const holder: Holder = { scope, events, leader, token, audit, releaseAudit: this.#useAudit(audit) };
    this.#holders.add(holder);
    const allRounds = (): (Rounds | undefined)[] => [followed.rounds, leader?.rounds, holder.audit.rounds];
    return {
      get server() {
        return followed.server;
      },
      get token() {
        return holder.token;
      },
      get staleSince() {
        return followed.staleSince ?? leader?.staleSince;
      },
      get aclsAreOn() {
        return holder.audit.aclsAreOn;
      },
      get settling() {
        const firsts = allRounds().flatMap((rounds) => rounds?.first ?? []);
        return firsts.length > 0 ? Promise.all(firsts) : undefined;
      },
      recheck: async () => {
        await Promise.all(allRounds().map((rounds) => rounds?.soon()));
        if (holder.audit.isDead) this.tokenRefused.emit(holder.token);
      },
      release: () => {
        if (!this.#holders.delete(holder)) return;
        releaseServer();
        releaseLeader?.();
        holder.releaseAudit();
      },
    };
  }

  /** Call it when the servers have restored a snapshot. Every query in our datacenter starts again. */
  noteRestore(): void {
    this.#restoredAt = this.#context.clock.now();
    this.#tell(({ scope, events }) => this.isLocal(scope) && events.doubt("restored"));
  }

  /** For when gossip tells of a new leader, or a certificate has just arrived. */
  checkNow(): void {
    if (this.#followed.staleSince !== undefined) void this.#followed.rounds.now();
    void this.#leaders.get(this.#upstream.datacenter)?.rounds.now();
  }

  close(): void {
    for (const { rounds } of [this.#followed, ...this.#leaders.values(), ...this.#audits.values()])
      rounds.stop();
  }

  #tell(inform: (holder: Holder) => unknown): void {
    for (const holder of [...this.#holders]) if (this.#holders.has(holder)) inform(holder);
  }

  #followDefaultToken(holder: Holder, reason: Doubt): void {
    const token = holder.scope.Token ?? this.#tokens.get("default");
    if (token === holder.token) return;
    holder.releaseAudit();
    holder.token = token;
    holder.audit = this.#auditOf(token);
    holder.releaseAudit = this.#useAudit(holder.audit);
    holder.events.doubt(reason);
  }

  #leaderOf(datacenter: string): LeaderWatch {
    const leader: LeaderWatch =
      this.#leaders.get(datacenter) ??
      new LeaderWatch(this.#context, this.#upstream, this.#followed, datacenter, {
        changed: () => this.#tell((holder) => holder.leader === leader && holder.events.doubt("new leader")),
        stalenessChanged: () =>
          this.#tell((holder) => holder.leader === leader && holder.events.stalenessChanged()),
        stopped: () => this.#leaders.delete(datacenter),
      });
    this.#leaders.set(datacenter, leader);
    return leader;
  }

  #auditOf(token: string): TokenAudit {
    const audit: TokenAudit =
      this.#audits.get(token) ??
      new TokenAudit(this.#context, this.#upstream, token, {
        depth: this.#audits.size < MAX_AUDITED_TOKENS ? "rights" : "blind",
        changed: () => this.#tell((holder) => holder.audit === audit && holder.events.doubt("new rights")),
        stopped: () => this.#audits.delete(token),
      });
    this.#audits.set(token, audit);
    return audit;
  }

  /** Callers can bring any number of tokens, so past the cap an audit ends as soon as no query uses it. */
  #useAudit({ rounds }: TokenAudit): Cancel {
    const release = rounds.use();
    return () => {
      release();
      if (rounds.users === 0 && this.#audits.size > MAX_AUDITED_TOKENS) rounds.stop();
    };
  }
}
