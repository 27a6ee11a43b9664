import type { GossipDelegate } from "../../gossip/delegate.js";
import { createGossip, type Gossip } from "../../gossip/gossip.js";
import type { Coordinate } from "../../gossip/serf/coordinate.js";
import type { MemberEntry, MemberEventType } from "../../gossip/serf/member-table.js";
import type { UserEvent } from "../../gossip/serf/serf.js";
import { Sockets } from "../../gossip/sockets.js";
import type { Transport } from "../../gossip/transport.js";
import { type EnvelopeOptions, keyMismatch } from "../../gossip/wire/envelope.js";
import type { Keyring } from "../../gossip/wire/keyring.js";
import { tagsOf } from "../../gossip/wire/node.js";
import { type Endpoint, formatEndpoint } from "../../runtime/address.js";
import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { explain } from "../../runtime/setting-error.js";
import { Topic } from "../../runtime/topic.js";
import { waitFor } from "../../runtime/wait.js";
import { Advertiser } from "./advertise.js";
import { asServer, type Member, type PoolServer, toMember } from "./consul-tags.js";
import type { Answer } from "./dialer.js";
import type { JoinOptions } from "./joiner.js";
import { Lifecycle } from "./lifecycle.js";
import { isAside, isLeaving, type Phase, phaseOf } from "./machine.js";
import {
  configuredTargets,
  DEFAULT_GOSSIP_PORT,
  gossipOptions,
  joinOptions,
  type MembershipOptions,
  type MembershipSeams,
  parseJoinAddress,
} from "./options.js";
import { TimerScope } from "./timer-scope.js";

export type { Coordinate, Member, MembershipOptions, MembershipSeams, PoolServer, UserEvent };

export interface MembershipState {
  readonly phase: Phase;
  /** A member can have one too: no live server, or blocked UDP. */
  readonly problem?: TsagentError;
}

export interface MemberEvent {
  readonly type: MemberEventType;
  readonly member: Member;
}

/** This agent's place in Consul's LAN gossip pool, as the rest of the agent sees it. machine.ts has the rules. */
export class Membership {
  readonly stateChanged = new Topic<MembershipState>();
  readonly memberEvents = new Topic<MemberEvent>();
  readonly serversChanged = new Topic();
  /** Others held us to be dead or to have left, so the catalog may have dropped us. */
  readonly refuted: Topic;
  readonly attemptEnded: Topic;
  readonly gaveUp: Topic<TsagentError>;
  readonly userEvents: Topic<UserEvent>;
  readonly #context: Context & { clock: TimerScope };
  readonly #transport: Transport;
  readonly #advertiser: Advertiser;
  readonly #lifecycle: Lifecycle;
  readonly #gossip: Gossip;
  /** Shared with the joiner. */
  readonly #targets: JoinOptions["targets"];
  readonly #servers = new Map<string, PoolServer>();
  /** What `stateChanged` last gave. */
  #state: MembershipState = { phase: "alone" };
  #tagChanges = 0;

  /** Binds the sockets and starts nothing else. */
  static async open(
    context: Context,
    options: MembershipOptions,
    seams: MembershipSeams = {},
  ): Promise<Membership> {
    const joining = joinOptions(options, await configuredTargets(options));
    const keyring = options.keys?.length
      ? new (await import("../../gossip/wire/keyring.js")).Keyring(options.keys)
      : undefined;
    const transport =
      seams.transport ??
      (await Sockets.bind(context, options.bind, options.port ?? DEFAULT_GOSSIP_PORT, seams.lineDialer));
    const clock = new TimerScope(context.clock);
    try {
      return new Membership({ ...context, clock }, options, { ...seams, transport }, keyring, joining);
    } catch (error) {
      clock.stop();
      await transport.close();
      throw error;
    }
  }

  private constructor(
    context: Context & { clock: TimerScope },
    options: MembershipOptions,
    { transport, resolve, codec }: MembershipSeams & { transport: Transport },
    keyring: Keyring | undefined,
    joining: JoinOptions,
  ) {
    this.#context = context;
    this.#transport = transport;
    this.#advertiser = new Advertiser(context.log, transport, options);
    const prepare = (answer: Answer): Promise<void> => this.#prepare(answer);
    const gossipFor = (delegate: GossipDelegate): Gossip =>
      createGossip(context, {
        ...gossipOptions(options, this.#advertiser.initial, { transport, codec }),
        keyring,
        delegate,
      });
    this.#targets = joining.targets;
    this.#lifecycle = new Lifecycle(context, { ...joining, resolve, prepare }, gossipFor);
    this.#gossip = this.#lifecycle.gossip;
    this.refuted = this.#lifecycle.dropped;
    this.attemptEnded = this.#lifecycle.attemptEnded;
    this.gaveUp = this.#lifecycle.gaveUp;
    this.userEvents = this.#gossip.userEvents;

    this.#lifecycle.stepped.on(() => this.#publishState());
    this.#gossip.udp.changed.on(() => this.#publishState());
    this.#gossip.members.events.on(({ type, entry }) => this.#onMemberEvent(type, entry));
  }

  /** Unless it was configured or bound, this can change once more, just before we first become a member. */
  get address(): Endpoint {
    const { host, port } = this.#gossip.self;
    return { host, port };
  }

  get state(): MembershipState {
    return this.#state;
  }

  get isAside(): boolean {
    return isAside(this.#lifecycle.state);
  }

  /** Whether an earlier run under our name ended without a leave, so that the catalog may still have its entries. */
  get succeedsEarlierRun(): boolean {
    return this.#lifecycle.joiner.succeedsEarlierRun;
  }

  get self(): Member {
    const { state } = this.#lifecycle;
    return toMember(this.#gossip.self, isLeaving(state) ? state.name : "alive");
  }

  /** How many members are listed, with us and those that have gone. */
  get size(): number {
    return this.#gossip.members.size + 1;
  }

  members(): Member[] {
    return [this.self, ...this.#gossip.members.all().map(({ node, status }) => toMember(node, status))];
  }

  member(name: string): Member | undefined {
    const entry = this.#gossip.members.get(name);
    return name === this.#gossip.self.name ? this.self : entry && toMember(entry.node, entry.status);
  }

  servers(): PoolServer[] {
    return [...this.#servers.values()];
  }

  /** Base64, the primary first. */
  keys(): string[] {
    return this.#gossip.keyring?.toBase64() ?? [];
  }

  coordinate(): Coordinate {
    return this.#gossip.coordinate();
  }

  /** Consul's `serf_lan` figures. */
  stats(): Record<string, string> {
    const figures = Object.entries(this.#gossip.stats());
    return Object.fromEntries(figures.map(([name, value]) => [name, String(value)]));
  }

  start(): void {
    this.#lifecycle.start();
  }

  /** Falls silent, so that the pool finds us failed. `start` ends that. It is ignored during a join attempt. */
  standAside(problem: TsagentError): void {
    this.#lifecycle.dispatch({ type: "standAside", problem });
  }

  /** For auto_config, which learns the keys and whom to join only after the sockets are bound. */
  reconfigure(encryption: EnvelopeOptions, targets: Partial<JoinOptions["targets"]>): void {
    this.#gossip.setEncryption(encryption);
    Object.assign(this.#targets, targets);
  }

  /** One attempt at one address, as `consul join` makes. */
  async join(address: string): Promise<void> {
    const target = parseJoinAddress(address);
    await waitFor((resolve, reject) => {
      const refuse = (): void => reject(new TsagentError("CLOSED", "the agent has left the pool"));
      if (isLeaving(this.#lifecycle.state)) refuse();
      else this.#lifecycle.joiner.joinOnce(target).then(resolve, reject);
      return this.#whenLeft(refuse);
    });
  }

  /** Changes our tags, which makes the leader look at our catalog entry again at once. */
  announce(): void {
    if (this.#state.phase !== "member") return;
    this.#tagChanges++;
    this.#gossip.setTags({ ...tagsOf(this.#gossip.self), ts_seq: String(this.#tagChanges) });
  }

  /** Takes base64 keys. It never changes the primary: `consul keyring -use` does, or a join that needs another. */
  async changeKeys({ install, remove }: { install: string[]; remove: string[] }): Promise<void> {
    const { keyring } = this.#gossip;
    if (!keyring) throw new TsagentError("INVALID_CONFIG", "turning gossip encryption on needs a restart");
    for (const key of install) keyring.install(Buffer.from(key, "base64"));
    for (const key of remove.map((each) => Buffer.from(each, "base64"))) {
      if (!key.equals(keyring.keys[0]!)) keyring.remove(key);
    }
    this.#lifecycle.dispatch({ type: "keysChanged" });
    await this.#gossip.saveKeys();
  }

  /** Moves a failed member to `left`, or with `prune` erases it. A living one refutes this. */
  forceLeave(name: string, prune = false): void {
    const { self, members } = this.#gossip;
    if (name === self.name) throw new TsagentError("INVALID_ARGUMENT", "an agent cannot force itself out");
    if (!members.get(name)) throw new TsagentError("NOT_FOUND", `no member is named ${JSON.stringify(name)}`);
    if (this.#state.phase !== "member") throw new TsagentError("NO_SERVERS", "this agent is not in a pool");
    this.#gossip.forceLeave(name, prune);
  }

  /** Safe in any phase, and to call twice. */
  leave(): Promise<void> {
    this.#lifecycle.dispatch({ type: "leave" });
    return waitFor((resolve) => this.#whenLeft(resolve));
  }

  /** Stops without telling the pool. Unless `leave` came first, it will find us failed. */
  close(): Promise<void> {
    this.#context.clock.stop();
    this.#lifecycle.dispatch({ type: "close" });
    this.#lifecycle.joiner.dialer.abortLookups();
    return this.#transport.close();
  }

  #whenLeft(run: () => void): Cancel {
    const look = (): void => {
      if (this.#state.phase === "left") run();
    };
    look();
    return this.stateChanged.on(look);
  }

  #publishState(): void {
    const { state, joiner } = this.#lifecycle;
    const phase = phaseOf(state, joiner.hasPeers);
    const problem = isLeaving(state) ? undefined : (state.problem ?? this.#gossip.udp.problem);
    const before = this.#state;
    if (phase === before.phase && problem?.message === before.problem?.message) return;
    this.#state = problem ? { phase, problem } : { phase };

    const { log } = this.#context;
    if (phase === "member" && before.phase !== "member") {
      const fields = { address: formatEndpoint(this.address), members: this.#gossip.liveCount };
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
    const wasServer = !server && this.#servers.delete(node.name);
    if (server || wasServer) this.serversChanged.emit();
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
    const mayChange = (): boolean => this.#lifecycle.state.name === "joining";
    await this.#advertiser.followRoute(this.#gossip, answer, mayChange);
  }

  #adoptKey(key: Buffer): void {
    const { log } = this.#context;
    // While a server accepts our primary key, it is this peer that has missed a rotation.
    if (this.#gossip.serverAnswers) throw keyMismatch("the peer lacks our primary key");
    this.#gossip.keyring!.use(key);
    log.warn({}, "the pool does not accept our primary gossip key; sending with another of our keys");
    this.#gossip.saveKeys().catch((error: unknown) => {
      log.warn({ error: messageOf(error) }, "cannot store the gossip keys");
    });
  }
}
