import { Messenger } from "../../gossip/messenger.js";
import type { Pool } from "../../gossip/pool.js";
import type { Coordinate } from "../../gossip/serf/coordinate.js";
import type { MemberEventType, MemberEntry } from "../../gossip/serf/member-table.js";
import type { UserEvent } from "../../gossip/serf/serf.js";
import { Sockets } from "../../gossip/sockets.js";
import type { Transport } from "../../gossip/transport.js";
import { Envelope, keyMismatch } from "../../gossip/wire/envelope.js";
import type { Keyring } from "../../gossip/wire/keyring.js";
import { createNode, tagsOf } from "../../gossip/wire/node.js";
import { type Endpoint, formatEndpoint } from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { explain } from "../../runtime/setting-error.js";
import { Topic } from "../../runtime/topic.js";
import { waitFor } from "../../runtime/wait.js";
import { Admission } from "./admission.js";
import { Advertiser } from "./advertise.js";
import { createPool } from "./consul-pool.js";
import { asServer, type Member, type PoolServer, toMember } from "./consul-tags.js";
import { type Answer, Dialer, systemResolver } from "./dialer.js";
import { JoinLoop } from "./join-loop.js";
import { leavePool } from "./leave.js";
import {
  DEFAULT_GOSSIP_PORT,
  DEFAULT_RETRY_INTERVAL_MS,
  type MembershipOptions,
  type MembershipSeams,
  parseJoinAddress,
} from "./options.js";
import { serfStats } from "./stats.js";
import { TimerScope } from "./timer-scope.js";
import { Upkeep } from "./upkeep.js";

export type { Coordinate, Member, MembershipOptions, MembershipSeams, PoolServer, UserEvent };

export interface MembershipState {
  /** `member` holds only while the pool has our name at our address. `alone` means that there is nobody to try. */
  readonly phase: "alone" | "joining" | "member" | "leaving" | "left";
  /** A member can have one too: no live server, or blocked UDP. */
  readonly problem?: TsagentError;
}

export interface MemberEvent {
  readonly type: MemberEventType;
  readonly member: Member;
}

/** This agent's place in Consul's LAN gossip pool. */
export class Membership {
  readonly stateChanged = new Topic<MembershipState>();
  readonly memberEvents = new Topic<MemberEvent>();
  readonly serversChanged = new Topic();
  /** Others held us to be dead or to have left, so the catalog may have dropped us. */
  readonly refuted = new Topic();
  readonly gaveUp: Topic<TsagentError>;
  readonly userEvents: Topic<UserEvent>;
  readonly #context: Context & { clock: TimerScope };
  readonly #options: MembershipOptions;
  readonly #transport: Transport;
  readonly #advertiser: Advertiser;
  readonly #pool: Pool;
  readonly #admission: Admission;
  readonly #loop: JoinLoop;
  readonly #upkeep: Upkeep;
  readonly #servers = new Map<string, PoolServer>();
  readonly #closed = new Topic();
  #state: MembershipState = { phase: "alone" };

  #announcements = 0;
  #leaving: Promise<void> | undefined;
  #ended: "leaving" | "left" | undefined;

  /** Binds the sockets and starts nothing else. */
  static async open(
    context: Context,
    options: MembershipOptions,
    seams: MembershipSeams = {},
  ): Promise<Membership> {
    const keyring = options.keys?.length
      ? new (await import("../../gossip/wire/keyring.js")).Keyring(options.keys)
      : undefined;
    const transport =
      seams.transport ?? (await Sockets.bind(context, options.bind, options.port ?? DEFAULT_GOSSIP_PORT));
    const clock = new TimerScope(context.clock);
    try {
      return new Membership({ ...context, clock }, options, { ...seams, transport }, keyring);
    } catch (error) {
      clock.stop();
      await transport.close();
      throw error;
    }
  }

  private constructor(
    context: Context & { clock: TimerScope },
    options: MembershipOptions,
    { transport, resolve = systemResolver }: MembershipSeams & { transport: Transport },
    keyring: Keyring | undefined,
  ) {
    this.#context = context;
    this.#options = options;
    this.#transport = transport;
    this.#advertiser = new Advertiser(context.log, transport, options);
    const { encryptVerifyIncoming: verifyIncoming, encryptVerifyOutgoing: verifyOutgoing } = options;
    const messenger = new Messenger(
      context,
      transport,
      new Envelope({ keyring, verifyIncoming, verifyOutgoing }),
    );
    const pool = createPool(context, messenger, this.#advertiser.initial, options);
    this.#pool = pool;
    this.#admission = new Admission(context, pool, options);
    this.#loop = new JoinLoop(context, {
      pool,
      dialer: new Dialer(context, messenger, resolve),
      admission: this.#admission,
      configured: (options.join ?? []).map(parseJoinAddress),
      remembered: (options.rememberedServers ?? []).map(parseJoinAddress),
      recent: options.recentServers?.map(parseJoinAddress),
      retryIntervalMs: options.retryIntervalMs ?? DEFAULT_RETRY_INTERVAL_MS,
      retryMax: options.retryMax ?? 0,
      prepare: (answer) => this.#prepare(answer),
    });
    this.#upkeep = new Upkeep(context, pool, this.#loop);
    this.gaveUp = this.#loop.gaveUp;
    this.userEvents = pool.serf.userEvents;

    this.#loop.changed.on(() => this.#refreshState());
    this.#loop.readmitted.on(() => this.refuted.emit());
    pool.udp.changed.on(() => this.#refreshState());
    pool.swim.refuted.on((claim) => {
      if (claim !== "outdated") context.log.warn({ claim }, "refuted a claim that we have failed");
      if (claim === "dead") this.refuted.emit();
    });
    pool.members.events.on(({ type, entry }) => this.#onMemberEvent(type, entry));
  }

  /** Unless it was configured or bound, this can change once more, just before we first become a member. */
  get address(): Endpoint {
    const { host, port } = this.#pool.swim.self;
    return { host, port };
  }

  get state(): MembershipState {
    return this.#state;
  }

  get self(): Member {
    return toMember(this.#pool.swim.self, this.#ended ?? "alive");
  }

  /** How many members are listed, with us and those that have gone. */
  get size(): number {
    return this.#pool.members.size + 1;
  }

  members(): Member[] {
    return [this.self, ...this.#pool.members.all().map(({ node, status }) => toMember(node, status))];
  }

  member(name: string): Member | undefined {
    const entry = this.#pool.members.get(name);
    return name === this.#options.node ? this.self : entry && toMember(entry.node, entry.status);
  }

  servers(): PoolServer[] {
    return [...this.#servers.values()];
  }

  /** Base64, the primary first. */
  keys(): string[] {
    return this.#pool.messenger.envelope.keyring?.toBase64() ?? [];
  }

  coordinate(): Coordinate {
    return this.#pool.vivaldi.coordinate;
  }

  /** Consul's `serf_lan` figures. */
  stats(): Record<string, string> {
    return serfStats(this.#pool);
  }

  start(): void {
    this.#loop.start();
    this.#refreshState();
  }

  /** One attempt, beside the loop's own. */
  async join(address: string): Promise<void> {
    const target = parseJoinAddress(address);
    await waitFor((resolve, reject) => {
      const refuse = (): void => reject(new TsagentError("CLOSED", "the agent has left the pool"));
      if (this.#ended) refuse();
      else this.#loop.joinOnce(target).then(resolve, reject);
      return this.#closed.on(refuse);
    });
  }

  /** Changes our tags, which makes the leader look at our catalog entry again at once. */
  announce(): void {
    const { swim, udp } = this.#pool;
    if (this.#state.phase !== "member") return;
    swim.self = createNode(swim.self.name, swim.self, {
      ...tagsOf(swim.self),
      ts_seq: String(++this.#announcements),
    });
    swim.skipIncarnation(0);
    this.#pool.broadcastAlive();
    if (udp.problem) for (const server of swim.servers) void this.#upkeep.pushPull(server.node);
  }

  /** Moves a failed member to `left`, or with `prune` erases it. A living one refutes this. */
  forceLeave(name: string, prune = false): void {
    const { serf, members } = this.#pool;
    if (name === this.#options.node)
      throw new TsagentError("INVALID_ARGUMENT", "an agent cannot force itself out");
    if (!members.get(name)) throw new TsagentError("NOT_FOUND", `no member is named ${JSON.stringify(name)}`);
    if (this.#state.phase !== "member") throw new TsagentError("NO_SERVERS", "this agent is not in a pool");
    serf.handle(serf.leaveIntentFor(name, prune));
  }

  /** Safe in any phase, and to call twice. */
  leave(): Promise<void> {
    this.#leaving ??= waitFor((resolve) => {
      if (this.#ended) resolve();
      else leavePool(this.#context, this.#pool, this.#loop, this.#admission).then(resolve, () => resolve());
      this.#end(this.#ended ?? "leaving");
      return this.#closed.on(resolve);
    }).then(() => {
      this.#pool.disengage();
      this.#end("left");
    });
    return this.#leaving;
  }

  /** Stops without a word. Unless `leave` came first, the pool will find us failed. */
  close(): Promise<void> {
    this.#pool.swim.leaving = true;
    this.#context.clock.stop();
    this.#end("left");
    this.#closed.emit();
    return this.#transport.close();
  }

  #end(phase: "leaving" | "left"): void {
    this.#ended = phase;
    this.#refreshState();
  }

  #refreshState(): void {
    const loop = this.#loop;
    const phase = this.#ended ?? (loop.confirmed ? "member" : loop.active ? "joining" : "alone");
    const problem = this.#ended ? undefined : (loop.problem ?? this.#pool.udp.problem);
    const before = this.#state;
    if (phase === before.phase && problem?.message === before.problem?.message) return;
    this.#state = problem ? { phase, problem } : { phase };

    const { log } = this.#context;
    if (phase === "member" && before.phase !== "member") {
      const fields = { address: formatEndpoint(this.address), members: this.#pool.swim.size };
      log.info({ ...fields, servers: this.#servers.size }, "joined the pool");
    }
    if (problem && problem.message !== before.problem?.message) {
      const fields = { code: problem.code, error: explain(problem, this.#context.nameSetting) };
      log.warn(fields, phase === "member" ? "gossip is impaired" : "cannot join yet");
    }
    this.stateChanged.emit(this.#state);
  }

  #onMemberEvent(type: MemberEventType, { node, status }: MemberEntry): void {
    this.#context.log.debug({ member: node.name, event: type }, "member event");
    const server = type === "join" || type === "update" ? asServer(node) : undefined;
    if (server) this.#servers.set(node.name, server);
    if (server || this.#servers.delete(node.name)) this.serversChanged.emit();
    let member: Member | undefined;
    // Lazily, because most listeners need no tags, and a large pool sends thousands of these at a join.
    this.memberEvents.emit({
      type,
      get member() {
        return (member ??= toMember(node, status));
      },
    });
  }

  async #prepare(answer: Answer): Promise<void> {
    if (answer.key) this.#adoptKey(answer.key);
    const mayChange = (): boolean => !this.#pool.engaged && !this.#loop.everConfirmed;
    await this.#advertiser.followRoute(this.#pool.swim, answer, mayChange);
  }

  #adoptKey(key: Buffer): void {
    const { log } = this.#context;
    const { messenger, swim } = this.#pool;
    // One straggler with an old key is no reason to stop using the key that the servers accept.
    if ([...swim.servers].some(({ responsive }) => responsive))
      throw keyMismatch("the peer lacks our primary key");
    messenger.envelope.keyring!.use(key);
    log.warn({}, "the pool does not accept our primary gossip key; sending with another of our keys");
    this.#options.saveKeys?.(this.keys()).catch((error: unknown) => {
      log.warn({ error: messageOf(error) }, "cannot store the gossip keys");
    });
  }
}
