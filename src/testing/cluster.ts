import { initialAddress } from "../agent/membership/advertise.js";
import { located, refuse } from "../input/shape.js";
import * as read from "../library/input/readers.js";
import type { Agent } from "../library/types/agent.js";
import { canonicalIp, isUnspecified } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";
import type { Cluster } from "../testing.js";
import { ClusterClock } from "./clock.js";
import { readAgentOptions, readClusterOptions } from "./input.js";
import { Member } from "./member.js";
import type { Network } from "./network.js";
import { OutsideInstances } from "./outside-instances.js";
import { ModelServer, SERVER_ADDRESS } from "./server.js";

/** News waits on no timer longer than a watch's pause between two queries. */
const LONGEST_PAUSE_MS = 10;
/** Bounds the wait while a test keeps the cluster busy. */
const MAX_SETTLING_ROUNDS = 50;
const MAX_PORT = 65_535;

/** The public methods are bound, so that a test can hand `startAgent` to its application. */
export class MemoryCluster implements Cluster {
  readonly datacenter: string;
  readonly server: ModelServer;
  readonly #clock = new ClusterClock();
  readonly #network: Network = new Map();
  readonly #members = new Set<Member>();
  readonly #started = new WeakSet<Agent>();
  /** A name keeps its port, so that an agent which starts again is the same node. */
  readonly #ports = new Map<string, number>();
  readonly #outside: OutsideInstances;
  #lastPort = SERVER_ADDRESS.port;
  #unnamed = 0;
  #closing: Promise<void> | undefined;

  constructor(given: unknown) {
    const options = readClusterOptions(given);
    this.datacenter = options.datacenter;
    this.server = new ModelServer(this.#clock, this.#network, options);
    this.#outside = new OutsideInstances(this.server.catalog, options, (make) => this.#change(make));
  }

  readonly startAgent: Cluster["startAgent"] = async (given = {}) => {
    this.#demandOpen();
    const options = readAgentOptions(given);
    const { node: name = this.#unusedName(), bind, advertise } = options.setup.agent;
    if (this.#outside.areOn(name))
      refuse(read.setting("options.node"), `"${name}" has outside instances, which an agent would remove`);
    const address = { host: hostFor(bind, advertise), port: this.#portFor(name) };
    const { server, datacenter } = this;
    const placement = { clock: this.#clock, network: this.#network, server, name, address, datacenter };
    server.freeName(name, address);
    const member = new Member(placement, options);
    this.#members.add(member);
    void member.stopped.then(() => this.#members.delete(member));
    const agent = await member.started;
    this.#started.add(agent);
    await this.#settle();
    this.#demandOpen();
    return agent;
  };

  readonly addInstance: Cluster["addInstance"] = (instance) => this.#outside.add(instance);

  readonly kill: Cluster["kill"] = (agent) =>
    this.#change(async () => {
      if (!this.#started.has(agent)) refuse(read.argument("agent"), "expected an agent of this cluster");
      await [...this.#members].find((member) => member.agent === agent)?.kill();
    });

  readonly revokeLock: Cluster["revokeLock"] = (key) =>
    this.#change(() => {
      const session = this.server.keys.get(read.name(key, read.argument("key")))?.Session;
      if (!session) throw new TsagentError("NOT_FOUND", `nobody holds the lock ${JSON.stringify(key)}`);
      this.server.sessions.revoke(session);
    });

  readonly startOutage: Cluster["startOutage"] = () =>
    this.#change(() => this.server.isDown || this.server.goDown());

  readonly endOutage: Cluster["endOutage"] = () =>
    this.#change(async () => {
      if (!this.server.isDown) return;
      this.server.comeBack();
      await this.#forEachMember((member) => member.rejoin());
    });

  readonly settled: Cluster["settled"] = () => this.#change(() => {});

  readonly close: Cluster["close"] = () => (this.#closing ??= this.#close());

  async #close(): Promise<void> {
    await this.#forEachMember((member) => member.kill());
    this.server.close();
    this.#clock.stop();
  }

  async #change(make: () => unknown): Promise<void> {
    this.#demandOpen();
    await make();
    await this.#settle();
  }

  /** All is quiet once no timer is about to fire: a message either takes one of no length, or arrives before the next. */
  async #settle(): Promise<void> {
    for (let round = 0; round < MAX_SETTLING_ROUNDS; round++) {
      if (!(await this.#clock.awaitTimersWithin(LONGEST_PAUSE_MS))) return;
    }
  }

  #forEachMember(act: (member: Member) => Promise<void>): Promise<unknown> {
    return Promise.all([...this.#members].map(act));
  }

  #unusedName(): string {
    for (;;) {
      const name = `agent-${++this.#unnamed}`;
      if (!this.#ports.has(name) && !this.server.catalog.find(name)) return name;
    }
  }

  /** A second agent of one name gets a port of its own, so that the pool refuses it. */
  #portFor(name: string): number {
    const usual = this.#ports.get(name);
    if (usual && !this.#network.has(usual)) return usual;
    if (this.#lastPort === MAX_PORT)
      throw new TsagentError("LIMIT_EXCEEDED", "the cluster has no port left for another node name");
    if (!usual) this.#ports.set(name, this.#lastPort + 1);
    return ++this.#lastPort;
  }

  #demandOpen(): void {
    if (this.#closing) throw new TsagentError("CLOSED", "the cluster is closed");
  }
}

/** Services have their node's address by default, so it is one at which a test's own servers answer. */
function hostFor(bind: string | undefined, advertise: string | undefined): string {
  if (advertise === undefined) return bind && !isUnspecified(bind) ? canonicalIp(bind) : SERVER_ADDRESS.host;
  return located(read.setting("options.advertise"), () => initialAddress({ advertise }, 0).host);
}
