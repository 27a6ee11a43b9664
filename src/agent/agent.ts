import { AntiEntropy } from "../catalog/anti-entropy.js";
import type { NodeEntry } from "../catalog/entries.js";
import { LocalState } from "../catalog/local-state.js";
import type { DataDir } from "../store/data-dir.js";
import { Tokens } from "../acl/tokens.js";
import type { Watches } from "../discovery/watches.js";
import { CheckRunner } from "../checks/runner.js";
import type { Caller } from "../rpc/caller.js";
import type { Dial } from "../rpc/server-pool.js";
import { formatEndpoint } from "../runtime/address.js";
import type { Cancel } from "../runtime/clock.js";
import { type Context, createContext } from "../runtime/context.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import type { Topic } from "../runtime/topic.js";
import { sleep } from "../runtime/wait.js";
import { Authorizer } from "./authorizer.js";
import { configuredSteps } from "./configured.js";
import { publishCoordinates } from "./coordinates.js";
import { CredentialFiles } from "./credential-files.js";
import { Discovery } from "./discovery.js";
import type { Credentials, Enrolment } from "./enrolment/enrolment.js";
import { Membership } from "./membership/membership.js";
import type { AgentOptions } from "./options.js";
import { Registry } from "./registry.js";
import { Remembered } from "./remembered.js";
import { ServerAccess } from "./server-access.js";
import { loadEnrolment, nodeEntry, resolveSettings, type AgentSettings } from "./settings.js";
import { type AgentStatus, notReadyReason, statusOf } from "./status.js";
import { UserEvents } from "./user-events.js";

/** The spread of the comparison that follows a new server or a new leader, whose catalog may be empty. */
const NEW_SERVER_SPREAD_MS = 3_000;
/** The same after a snapshot restore. It is short, because our entries are wrong until then. */
const RESTORE_SPREAD_MS = 1_500;

/** The outside world. Only `log` and `nameSetting` are usually given; the rest is for simulations and tests. */
export interface Surroundings extends Partial<Context> {
  network?: Parameters<typeof Membership.open>[2];
  caller?: Caller;
  dial?: Dial;
  /** What a login or auto_config gave the library's previous worker. */
  credentials?: Credentials;
}

export interface Identity {
  readonly node: string;
  readonly nodeId: string;
  readonly datacenter: string;
  readonly domain: string;
  /** The advertised IP and gossip port. */
  readonly host: string;
  readonly port: number;
}

interface Parts {
  context: Context;
  settings: AgentSettings;
  dir: DataDir | undefined;
  remembered: Remembered;
  tokens: Tokens;
  servers: ServerAccess;
  membership: Membership;
  Enrolment: typeof Enrolment | undefined;
}

/** One Consul client node. The CLI, the HTTP API, DNS and the library all work through this. */
export class Agent {
  readonly context: Context;
  /** As they were at the start. */
  readonly settings: AgentSettings;
  readonly membership: Membership;
  readonly servers: ServerAccess;
  readonly tokens: Tokens;
  readonly credentialFiles: CredentialFiles;
  readonly enrolment: Enrolment | undefined;
  /** Read it freely; change it through `registry`. */
  readonly local: LocalState;
  readonly registry: Registry;
  readonly discovery: Discovery;
  readonly watches: Watches;
  readonly events: UserEvents;
  readonly authorizer: Authorizer;
  /** The whole keyring, primary first, after each step of a rotation. */
  readonly keysChanged: Topic<string[]>;
  /** Resolves once everything is released, with the reason if the agent stopped by itself. */
  readonly stopped: Promise<TsagentError | undefined>;
  readonly #nodeId: string;
  readonly #dir: DataDir | undefined;
  readonly #runner: CheckRunner;
  readonly #sync: AntiEntropy;
  readonly #draining = new AbortController();
  #nodeMeta: AgentSettings["nodeMeta"];
  #stopCoordinates: Cancel | undefined;
  #announceStop!: (reason: TsagentError | undefined) => void;
  #withdrawing: Promise<void> | undefined;
  #leaving: Promise<void> | undefined;
  #closing: Promise<void> | undefined;

  /** Resolves once the sockets are bound and the state is restored. Joining goes on in the background. */
  static async start(options: AgentOptions, surroundings: Surroundings = {}): Promise<Agent> {
    const context = createContext(surroundings);
    const settings = resolveSettings(options);
    const configured = configuredSteps(settings);
    const Enrolment = await loadEnrolment(settings);
    const dir = settings.dataDir
      ? await (await import("../store/data-dir.js")).openDataDir(settings.dataDir, context.log)
      : undefined;
    const remembered = new Remembered(settings, dir, context.log);
    const tokens = new Tokens(settings.acl?.tokens, remembered.tokens(), remembered.tokenSaver());
    let membership: Membership | undefined;
    let servers: ServerAccess | undefined;
    try {
      const gossipOptions = {
        ...settings,
        nodeId: remembered.nodeId(),
        keys: remembered.keys(),
        rememberedServers: remembered.servers(),
        saveKeys: (keys: string[]) => remembered.saveKeys(keys),
      };
      membership = await Membership.open(context, gossipOptions, surroundings.network);
      servers = await ServerAccess.open(context, settings, tokens, surroundings);
    } catch (error) {
      await membership?.close();
      await dir?.close();
      throw error;
    }
    const agent = new Agent({ context, settings, dir, remembered, tokens, servers, membership, Enrolment });
    agent.registry.start(configured);
    if (agent.enrolment) agent.enrolment.start(surroundings.credentials);
    else membership.start();
    return agent;
  }

  private constructor({ context, settings, dir, remembered, tokens, servers, membership, Enrolment }: Parts) {
    this.context = context;
    this.settings = settings;
    this.#nodeId = remembered.nodeId();
    this.#nodeMeta = settings.nodeMeta;
    this.membership = membership;
    this.servers = servers;
    this.tokens = tokens;
    this.keysChanged = remembered.keysSaved;
    this.#dir = dir;
    this.stopped = new Promise((resolve) => (this.#announceStop = resolve));

    const local = new LocalState(context, this.#nodeEntry(), settings);
    this.local = local;
    this.discovery = new Discovery(context, servers, tokens, settings);
    this.watches = this.discovery.watches;
    this.events = new UserEvents(context, servers, local);
    this.authorizer = new Authorizer(context, servers.unlimited, tokens, settings);
    this.#runner = new CheckRunner(context, {
      local,
      tokens,
      watches: this.watches,
      ttlJournal: dir?.ttl,
      outputMaxSize: settings.checkOutputMaxSize,
      agentTls: settings.agentTlsForChecks
        ? () => servers.tls?.forChecks() ?? { servername: settings.checkServerName ?? settings.node }
        : undefined,
    });
    this.registry = new Registry(context, {
      local,
      runner: this.#runner,
      journal: dir?.registrations,
      settings,
    });
    this.#sync = new AntiEntropy(context, {
      caller: servers.unlimited,
      local,
      tokens,
      intervalMs: settings.syncIntervalMs,
      poolSize: () => membership.size,
      promptLeader: () => membership.announce(),
    });
    if (!settings.disableCoordinates)
      this.#stopCoordinates = publishCoordinates(context, membership, servers.unlimited, tokens);
    this.#follow(remembered);
    this.credentialFiles = new CredentialFiles(context, { tokens, tls: servers.tls, membership }, settings);
    this.credentialFiles.configure(settings);
    this.enrolment = Enrolment && new Enrolment(this, dir);
  }

  /** Unless it is configured, the address is a guess until the first join, which finds the route to the pool. */
  get identity(): Identity {
    const { node, datacenter, domain } = this.settings;
    const { host, port } = this.membership.address;
    return { node, nodeId: this.#nodeId, datacenter, domain, host, port };
  }

  status(): AgentStatus {
    return statusOf(this);
  }

  /** Undefined while the agent is ready. Cheaper than `status`. */
  notReadyReason(): string | undefined {
    return notReadyReason(this);
  }

  /** Takes new services, checks, node meta, tokens and TLS files. If any of them is bad, nothing changes. */
  async reload(options: AgentOptions): Promise<void> {
    if (this.#withdrawing ?? this.#closing) throw new TsagentError("CLOSED", "the agent is leaving");
    const settings = resolveSettings(options);
    const replaceConfigured = this.registry.prepareReload(settings);
    this.servers.reload(settings);
    this.#nodeMeta = settings.nodeMeta;
    this.local.putNode(this.#nodeEntry());
    this.tokens.reconfigure(settings.acl?.tokens);
    this.credentialFiles.configure(settings);
    await replaceConfigured();
  }

  /** The first step of leaving, and as final: takes our services out of the catalog and refuses new ones. */
  withdraw(): Promise<void> {
    this.registry.close();
    this.#stopCoordinates?.();
    return (this.#withdrawing ??= this.#sync.withdraw());
  }

  /**
   * Takes our services out of the catalog, waits `drainMs` for callers to notice, leaves the pool and closes.
   * It never fails, and however often it is called it runs once. `signal` only cuts the wait short.
   */
  leave({ drainMs = 0, signal }: { drainMs?: number; signal?: AbortSignal } = {}): Promise<void> {
    if (signal?.aborted) this.#draining.abort();
    signal?.addEventListener("abort", () => this.#draining.abort(), { signal: this.#draining.signal });
    return (this.#leaving ??= this.#closing ?? this.#leave(drainMs));
  }

  /** Stops without leaving, so that the pool sees a failure and the catalog keeps our services, critical. */
  close(reason?: TsagentError): Promise<void> {
    return (this.#closing ??= this.#close(reason));
  }

  async #leave(drainMs: number): Promise<void> {
    const { clock, log } = this.context;
    try {
      await this.withdraw();
      if (drainMs > 0) await sleep(clock, drainMs, this.#draining.signal).catch(() => {});
      const wasMember = this.membership.state.phase === "member";
      if (!this.#closing) await this.membership.leave();
      if (wasMember) log.info({}, "left the pool");
    } catch (error) {
      if (!this.#closing) log.error({ reason: messageOf(error) }, "leaving the pool failed");
    }
    await this.close();
  }

  async #close(reason: TsagentError | undefined): Promise<void> {
    this.#draining.abort();
    this.#stopCoordinates?.();
    this.#sync.stop();
    this.registry.close();
    this.#runner.close();
    this.local.close();
    this.local.backlog.close(reason ?? new TsagentError("CLOSED", "the agent has stopped"));
    this.discovery.close();
    const gossipEnded = this.membership.close();
    if (this.enrolment) await Promise.allSettled([gossipEnded, this.enrolment.close()]);
    this.servers.close();
    this.credentialFiles.close();
    await Promise.allSettled([gossipEnded, this.#dir?.close()]);
    this.#announceStop(reason);
  }

  #nodeEntry(): NodeEntry {
    return nodeEntry(
      { ...this.settings, nodeMeta: this.#nodeMeta },
      this.#nodeId,
      this.membership.address.host,
    );
  }

  /** Connects what gossip learns to the parts that act on it. */
  #follow(remembered: Remembered): void {
    const { membership, servers, watches, local } = this;
    const onState = (): void => {
      const { phase, problem } = membership.state;
      if (phase !== "member")
        return this.#sync.pause(problem ?? new TsagentError("JOIN_FAILED", "not in the pool yet"));
      local.putNode(this.#nodeEntry());
      remembered.saveMembership(this.#nodeId, membership.keys());
      onServers();
      this.#sync.resume();
    };
    let knownServers = new Set<string>();
    const onServers = (): void => {
      const alive = membership.servers();
      const addresses = alive.map(({ host, gossipPort }) => formatEndpoint({ host, port: gossipPort }));
      servers.release.update(alive.map(({ name }) => membership.member(name)?.tags.build));
      servers.rpc.setServers(alive);
      if (membership.state.phase === "member") remembered.saveServers(addresses);
      if (addresses.some((address) => !knownServers.has(address))) onNewChance();
      knownServers = new Set(addresses);
    };
    const onNewChance = (): void => {
      this.#sync.compareWithin(NEW_SERVER_SPREAD_MS);
      watches.retryNow();
    };

    onState();
    membership.stateChanged.on(onState);
    membership.serversChanged.on(onServers);
    servers.tls?.changed.on(onNewChance);
    membership.refuted.on(() => this.#sync.compareAfterReturn());
    this.discovery.restored.on(() => this.#sync.compareWithin(RESTORE_SPREAD_MS));
    membership.gaveUp.on((reason) => void this.close(reason));
    membership.userEvents.on((event) => {
      if (event.name === "consul:new-leader") onNewChance();
      else this.events.receive(event);
    });
    this.tokens.changed.on((how) => {
      // Every member renews, perhaps each minute, and a comparison is a read from the leader.
      if (how === "renewed" && !local.backlog.refusal && !local.backlog.obstacle) return;
      local.backlog.forgetRefusals();
      this.#sync.compareWithin(0);
    });
  }
}
