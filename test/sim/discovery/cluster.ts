import { TsagentError } from "../../../src/runtime/errors.js";
import { Topic } from "../../../src/runtime/topic.js";
import { sleep, waitFor } from "../../../src/runtime/wait.js";

/** How long a server that is cut off goes on naming the old leader, at the default `raft_multiplier`. */
const HEARTBEAT_TIMEOUT_MS = 10_000;
/** How long our real connections take to give a silent server up. */
const SILENCE_MS = 12_000;

const emptyState = () => ({ instances: {}, serviceIndex: {}, kv: {}, rights: {} });

class Replica {
  state = emptyState();
  /** Since when it has not heard from the others, although clients still reach it. */
  cutAt: number | undefined;
  /** Clients cannot reach it, and hear no refusal either. */
  isSilent = false;
  refusesStreams = false;
  readonly applied = new Topic();
  readonly restored = new Topic();
  readonly silenced = new Topic();
  restores = 0;

  constructor(readonly server) {}
}

/**
 * Three servers, as far as discovery sees them: replicas that lag or are cut off, blocking queries, streams, ACLs and
 * restores. It is an `Upstream`. The interop and fault tests hold the same code to real servers.
 */
export class ModelCluster {
  readonly datacenter = "dc1";
  readonly listChanged = new Topic();
  readonly replicas: Replica[];
  readonly calls: { method: string; args; server?: string }[] = [];
  readonly subscriptions: { index: number; token: string }[] = [];
  /** What the leader has accepted. */
  state = emptyState();
  leader: Replica;
  /** How far followers may be behind. */
  lagMs = 20;
  #index = 10;
  #restores = 0;

  constructor(
    readonly context,
    { streams = true } = {},
  ) {
    this.replicas = [1, 2, 3].map(
      (n) => new Replica({ name: `s${n}`, host: `127.0.0.${n}`, port: 8300, useTls: false, streams }),
    );
    this.leader = this.replicas[0];
  }

  list() {
    return this.replicas.map(({ server }) => server);
  }

  put(service: string, node: string, Status = "passing") {
    this.#write((state, ModifyIndex) => {
      const Service = { ID: service, Service: service, Address: "", Port: 80, Tags: null, ModifyIndex };
      const Node = { Node: node, Address: "127.0.9.1", Datacenter: "dc1", ModifyIndex: 1 };
      const instance = { Node, Service, Checks: [{ CheckID: "c", Status, ModifyIndex }] };
      state.instances[service] = { ...state.instances[service], [node]: instance };
      state.serviceIndex[service] = ModifyIndex;
    });
  }

  remove(service: string, node: string) {
    if (!this.state.instances[service]?.[node]) return;
    this.#write((state, index) => {
      const { [node]: _gone, ...rest } = state.instances[service];
      state.instances[service] = rest;
      state.serviceIndex[service] = index;
    });
  }

  putKey(Key: string, value: string) {
    this.#write(
      (state, ModifyIndex) => (state.kv[Key] = { Key, Value: Buffer.from(value), Flags: 0, ModifyIndex }),
    );
  }

  /** With no services, the token is deleted. */
  grant(token: string, services?: string[]) {
    this.#write((state, index) => (state.rights[token] = services && { services, index }));
  }

  restore(saved) {
    this.#restores++;
    this.#write((state) => Object.assign(state, saved));
  }

  cut(replica: Replica) {
    replica.cutAt = this.context.clock.now();
    if (replica === this.leader) this.leader = this.replicas.find(({ cutAt }) => cutAt === undefined)!;
  }

  silence(replica: Replica) {
    replica.isSilent = true;
    replica.silenced.emit();
  }

  heal(replica: Replica) {
    replica.cutAt = undefined;
    replica.isSilent = false;
    this.#replicate(replica);
  }

  /** What `token` may see of a service. */
  visible(state, service: string, token: string) {
    const all = Object.values(state.instances[service] ?? {});
    const instances = state.rights[token]?.services.includes(service) ? all : [];
    return { instances: instances.sort((a, b) => (a.Node.Node < b.Node.Node ? -1 : 1)), total: all.length };
  }

  async call(method: string, args, { server, signal, timeoutMs = 60_000 } = {}) {
    const { clock } = this.context;
    this.calls.push({ method, args, server: server?.name });
    const reachable = () => this.replicas.find(({ isSilent, cutAt }) => !isSilent && cutAt === undefined);
    const entry = this.replicas.find((replica) => replica.server.name === server?.name) ?? reachable()!;
    await sleep(clock, 1, signal);
    if (entry.isSilent) await this.#timeOut(Math.min(timeoutMs, SILENCE_MS), signal);
    if (method === "Status.Leader") return this.#knowsLeader(entry) ? this.leader.server.host : "";
    if (!args.AllowStale && entry.cutAt !== undefined)
      await this.#timeOut(Math.min(timeoutMs, 7_000), signal);
    const replica = args.AllowStale ? entry : this.leader;
    let reply = this.#read(replica, method, args);
    if (reply.Index <= (args.MinQueryIndex ?? 0)) {
      await waitFor((resolve, reject) => {
        const look = () => {
          try {
            reply = this.#read(replica, method, args);
            if (reply.Index > args.MinQueryIndex) resolve();
          } catch (error) {
            reject(error);
          }
        };
        // Only a change to the data wakes a query, and one to ACLs does not.
        const dataOf = ({ state }) => state.instances[args.ServiceName] ?? state.kv[args.Key];
        let data = dataOf(replica);
        const cancels = [
          replica.applied.on(() => data !== (data = dataOf(replica)) && look()),
          replica.restored.on(resolve),
          entry.silenced.on(resolve),
          clock.after(Number(args.MaxQueryTime ?? 300e9) / 1e6, resolve),
        ];
        const cancel = () => cancels.forEach((each) => each());
        cancels.push(replica.restored.on(cancel));
        return cancel;
      }, signal);
    }
    if (entry.isSilent) await this.#timeOut(SILENCE_MS, signal);
    await sleep(clock, 1, signal);
    return reply;
  }

  async subscribe(server, { service, token, index }, onEvent, signal) {
    const replica = this.replicas.find((each) => each.server.name === server.name)!;
    this.subscriptions.push({ index, token });
    await sleep(this.context.clock, 1, signal);
    if (replica.isSilent) await this.#timeOut(5_000, signal);
    if (replica.refusesStreams) throw new TsagentError("UNSUPPORTED", "unknown service");
    const rights = this.#rightsOf(replica, token);
    const indexOf = () => replica.state.serviceIndex[service] ?? 1;
    const list = () => this.visible(replica.state, service, token).instances;
    let sent = list();
    if (index !== indexOf()) {
      if (index > 0) onEvent({ type: "new snapshot" });
      onEvent({ type: "changes", index: indexOf(), registered: sent, deregistered: [], bytes: 1 });
      onEvent({ type: "end of snapshot", index: indexOf() });
    }
    await waitFor((resolve) => {
      let isOpen = true;
      const end = () => resolve((isOpen = false));
      const sendChanges = () => {
        if (replica.state.rights[token] !== rights) end();
        if (!isOpen) return;
        const now = list();
        const registered = now.filter((instance) => !sent.includes(instance));
        const deregistered = sent.filter(({ Node }) => !now.some((kept) => kept.Node.Node === Node.Node));
        sent = now;
        if (registered.length + deregistered.length > 0)
          onEvent({ type: "changes", index: indexOf(), registered, deregistered, bytes: 1 });
      };
      const cancels = [replica.applied.on(sendChanges), replica.restored.on(end), replica.silenced.on(end)];
      return () => cancels.forEach((cancel) => cancel());
    }, signal);
    if (replica.isSilent) await this.#timeOut(SILENCE_MS, signal);
  }

  #write(change) {
    const state = Object.fromEntries(Object.entries(this.state).map(([name, table]) => [name, { ...table }]));
    change(state, ++this.#index);
    this.state = state;
    for (const replica of this.replicas) {
      if (replica === this.leader) this.#replicate(replica);
      else this.context.clock.after(this.context.random() * this.lagMs, () => this.#replicate(replica));
    }
  }

  #replicate(replica: Replica) {
    if (replica.cutAt !== undefined) return;
    if (replica.restores !== this.#restores) replica.restored.emit();
    replica.restores = this.#restores;
    replica.state = this.state;
    replica.applied.emit();
  }

  #knowsLeader({ cutAt }: Replica) {
    return cutAt === undefined || this.context.clock.now() - cutAt < HEARTBEAT_TIMEOUT_MS;
  }

  #rightsOf({ state }: Replica, token: string) {
    if (!state.rights[token]) throw new TsagentError("TOKEN_NOT_FOUND", "ACL not found");
    return state.rights[token];
  }

  #read(replica: Replica, method: string, args) {
    const { state, cutAt } = replica;
    const LastContact = cutAt === undefined ? 0 : (this.context.clock.now() - cutAt) * 1e6;
    const meta = { KnownLeader: this.#knowsLeader(replica), LastContact };
    if (method === "Health.NodeChecks") return { ...meta, Index: 1 };
    const rights = this.#rightsOf(replica, args.Token);
    if (method === "ACL.TokenRead") return { Token: { CreateIndex: 1, ModifyIndex: rights.index } };
    if (method === "ACL.Authorize")
      return args.Requests.map(({ Resource, Segment }) => ({
        Allow: Resource === "node" || rights.services.includes(Segment),
      }));
    if (method === "KVS.Get") {
      const entry = state.kv[args.Key];
      return { ...meta, Index: entry?.ModifyIndex ?? 1, Entries: entry ? [entry] : null };
    }
    const { instances, total } = this.visible(state, args.ServiceName, args.Token);
    const Nodes = args.TagFilter ? [] : instances;
    const ResultsFilteredByACLs = !args.TagFilter && total > instances.length;
    return { ...meta, Index: state.serviceIndex[args.ServiceName] ?? 1, Nodes, ResultsFilteredByACLs };
  }

  async #timeOut(afterMs: number, signal) {
    await sleep(this.context.clock, afterMs, signal);
    throw new TsagentError("TIMEOUT", "no answer");
  }
}
