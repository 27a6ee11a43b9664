import { Link } from "../../gossip/link.js";
import { Pool } from "../../gossip/pool.js";
import type { Coordinate } from "../../gossip/serf/coordinate.js";
import type { MemberEventType, RosterEntry } from "../../gossip/serf/roster.js";
import type { UserEvent } from "../../gossip/serf/serf.js";
import { Sockets } from "../../gossip/sockets.js";
import { LAN_TIMINGS } from "../../gossip/timings.js";
import type { Transport } from "../../gossip/transport.js";
import { Envelope } from "../../gossip/wire/envelope.js";
import type { Keyring } from "../../gossip/wire/keyring.js";
import { createNode, tagsOf } from "../../gossip/wire/node.js";
import type { PoolState } from "../../gossip/wire/stream.js";
import {
  canonicalIp,
  type Endpoint,
  formatEndpoint,
  isLoopback,
  parseHostPort,
} from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { Topic } from "../../runtime/topic.js";
import { waitFor } from "../../runtime/wait.js";
import { Admission } from "./admission.js";
import { initialAddress } from "./advertise.js";
import {
  asServer,
  isServer,
  type Member,
  objectionTo,
  ownTags,
  type PoolServer,
  requestedReapMs,
  toMember,
} from "./consul-tags.js";
import { type Answer, Dialer, systemResolver, type Target } from "./dialer.js";
import { JoinLoop } from "./join-loop.js";
import { leavePool } from "./leave.js";
import {
  DEFAULT_ADVERTISED_RECONNECT_TIMEOUT_MS,
  DEFAULT_GOSSIP_PORT,
  DEFAULT_RECONNECT_TIMEOUT_MS,
  DEFAULT_RETRY_INTERVAL_MS,
  type MembershipOptions,
  type MembershipSeams,
  TOMBSTONE_MS,
} from "./options.js";
import { refusalFor, standingIn } from "./standing.js";
import { TimerScope } from "./timer-scope.js";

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
  readonly #pool: Pool;
  readonly #admission: Admission;
  readonly #loop: JoinLoop;
  readonly #servers = new Map<string, PoolServer>();
  readonly #closed = new Topic();
  #state: MembershipState = { phase: "alone" };
  #addressIsGuess: boolean;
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
    const address = initialAddress(options, transport.port);
    this.#addressIsGuess = address.guessed;
    const { encryptVerifyIncoming: verifyIncoming, encryptVerifyOutgoing: verifyOutgoing } = options;
    const link = new Link(context, transport, new Envelope({ keyring, verifyIncoming, verifyOutgoing }));
    const tags = ownTags(
      options,
      options.advertiseReconnectTimeoutMs ?? DEFAULT_ADVERTISED_RECONNECT_TIMEOUT_MS,
    );
    const failedMs = options.reconnectTimeoutMs ?? DEFAULT_RECONNECT_TIMEOUT_MS;

    const pool = new Pool(context, {
      link,
      self: createNode(options.node, address, tags),
      timings: withDefaults(options.gossip),
      policy: { admits: (node) => objectionTo(node, options) === undefined, isAnchor: isServer },
      reapAfterMs: (node, status) => requestedReapMs(node) ?? (status === "left" ? TOMBSTONE_MS : failedMs),
      coordinates: !options.disableCoordinates,
      saveKeys: async (keys) => options.saveKeys?.(keys),
      vet: (theirs) => this.#vet(theirs),
    });
    this.#pool = pool;
    this.#admission = new Admission(context, pool, options);
    this.#loop = new JoinLoop(context, {
      pool,
      dialer: new Dialer(context, link, resolve),
      admission: this.#admission,
      configured: (options.join ?? []).map(parseTarget),
      remembered: (options.rememberedServers ?? []).map(parseTarget),
      retryIntervalMs: options.retryIntervalMs ?? DEFAULT_RETRY_INTERVAL_MS,
      retryMax: options.retryMax ?? 0,
      prepare: (answer) => this.#prepare(answer),
    });
    this.gaveUp = this.#loop.gaveUp;
    this.userEvents = pool.serf.userEvents;

    this.#loop.changed.on(() => this.#refreshState());
    this.#loop.readmitted.on(() => this.refuted.emit());
    pool.udp.changed.on(() => this.#refreshState());
    pool.swim.refuted.on((claim) => {
      if (claim !== "outdated") context.log.warn({ claim }, "refuted a claim that we have failed");
      if (claim === "dead") this.refuted.emit();
    });
    pool.roster.events.on(({ type, entry }) => this.#onRosterEvent(type, entry));
    context.log.debug({ address: formatEndpoint(address), reason: address.reason }, "advertising");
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
    return this.#pool.roster.size + 1;
  }

  members(): Member[] {
    return [this.self, ...this.#pool.roster.all().map(({ node, status }) => toMember(node, status))];
  }

  member(name: string): Member | undefined {
    const entry = this.#pool.roster.get(name);
    return name === this.#options.node ? this.self : entry && toMember(entry.node, entry.status);
  }

  servers(): PoolServer[] {
    return [...this.#servers.values()];
  }

  /** Base64, the primary first. */
  keys(): string[] {
    return this.#pool.link.envelope.keyring?.toBase64() ?? [];
  }

  coordinate(): Coordinate {
    return this.#pool.vivaldi.coordinate;
  }

  /** Consul's `serf_lan` figures. */
  stats(): Record<string, string> {
    const { roster, serf, outbox, detector, vivaldi, link } = this.#pool;
    const figures = {
      members: this.size,
      failed: roster.departed("failed").length,
      left: roster.departed("left").length,
      health_score: detector.healthScore,
      member_time: serf.memberClock.time,
      event_time: serf.events.clock.time,
      query_time: serf.queries.recent.clock.time,
      member_queue: outbox.sizeOf("own") + outbox.sizeOf("members"),
      intent_queue: outbox.sizeOf("intents"),
      event_queue: outbox.sizeOf("events"),
      query_queue: outbox.sizeOf("queries"),
      encrypted: link.envelope.keyring !== undefined,
      coordinate_resets: vivaldi.resets,
    };
    return Object.fromEntries(Object.entries(figures).map(([name, value]) => [name, String(value)]));
  }

  start(): void {
    this.#loop.start();
    this.#refreshState();
  }

  /** One attempt, beside the loop's own. */
  async join(address: string): Promise<void> {
    const target = parseTarget(address);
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
    swim.outbid(0);
    this.#pool.proclaim();
    if (udp.problem) for (const server of swim.anchors) void this.#loop.pushPull(server);
  }

  /** Moves a failed member to `left`, or with `prune` erases it. A living one refutes this. */
  forceLeave(name: string, prune = false): void {
    const { serf, roster } = this.#pool;
    if (name === this.#options.node)
      throw new TsagentError("INVALID_ARGUMENT", "an agent cannot force itself out");
    if (!roster.get(name)) throw new TsagentError("NOT_FOUND", `no member is named ${JSON.stringify(name)}`);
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
      const fields = { code: problem.code, error: problem.message };
      log.warn(fields, phase === "member" ? "gossip is impaired" : "cannot join yet");
    }
    this.stateChanged.emit(this.#state);
  }

  #onRosterEvent(type: MemberEventType, { node, status }: RosterEntry): void {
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

  /** A peer has dialled us. */
  #vet(theirs: PoolState): void {
    const { engaged, swim } = this.#pool;
    if (swim.leaving) throw new TsagentError("CLOSED", "this agent is leaving the pool");
    for (const record of theirs.join || !engaged ? theirs.records : []) {
      const refusal = refusalFor(record, this.#options);
      if (refusal) throw refusal;
    }
    const { kind } = standingIn(theirs, swim.self);
    if (!engaged && (kind === "held" || kind === "reserved" || kind === "stuck")) {
      throw new TsagentError("NAME_CONFLICT", "the pool has another record under this agent's name");
    }
  }

  async #prepare({ peer, state, key }: Answer): Promise<void> {
    const { link, swim } = this.#pool;
    const { log } = this.#context;
    if (key) {
      link.envelope.keyring!.use(key);
      log.warn({}, "the pool does not accept our primary gossip key; sending with another of our keys");
      this.#options.saveKeys?.(this.keys()).catch((error: unknown) => {
        log.warn({ error: messageOf(error) }, "cannot store the gossip keys");
      });
    }
    if (!this.#addressIsGuess || this.#pool.engaged) return;
    // A peer on loopback may belong to a pool that is not.
    const server = isLoopback(peer.host) ? state.records.find(({ node }) => isServer(node))?.node : undefined;
    const source = await this.#transport.sourceFor(server ?? peer);
    if (source === undefined || this.#pool.engaged) return;
    const address = { host: canonicalIp(source), port: swim.self.port };
    const isNews = address.host !== swim.self.host || !this.#loop.problem;
    swim.self = createNode(swim.self.name, address, tagsOf(swim.self));
    const reason = `it is the source address of the route to ${(server ?? peer).host}`;
    if (isNews) log.info({ address: formatEndpoint(address), reason }, "advertising");
  }
}

function parseTarget(address: string): Target {
  const { host, port = DEFAULT_GOSSIP_PORT } = parseHostPort(address);
  return { host, port };
}

/** A key that is present but undefined must not hide its default. */
function withDefaults(given: MembershipOptions["gossip"] = {}): typeof LAN_TIMINGS {
  return {
    ...LAN_TIMINGS,
    ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)),
  };
}
