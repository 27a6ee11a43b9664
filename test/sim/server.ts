import { Admission } from "../../src/agent/membership/admission.js";
import { objectionTo, ownTags, requestedReapMs } from "../../src/agent/membership/consul-tags.js";
import { Dialer } from "../../src/agent/membership/dialer.js";
import { JoinLoop } from "../../src/agent/membership/join-loop.js";
import { Upkeep } from "../../src/agent/membership/upkeep.js";
import { Messenger } from "../../src/gossip/messenger.js";
import { Pool } from "../../src/gossip/pool.js";
import { LAN_TIMINGS } from "../../src/gossip/timings.js";
import { Envelope } from "../../src/gossip/wire/envelope.js";
import { Keyring } from "../../src/gossip/wire/keyring.js";
import { createNode } from "../../src/gossip/wire/node.js";
import type { Context } from "../../src/runtime/context.js";
import type { ModelCatalog } from "../support/model-catalog.js";
import { type Host, PORT } from "./network.js";

const RECONCILE_MS = 60_000;

/** Stands in for a Consul server: our own gossip code under a server's tags. */
export class ModelServer {
  readonly pool: Pool;
  readonly loop: JoinLoop;

  constructor(
    readonly context: Context,
    readonly host: Host,
    readonly name: string,
    { keys = [] as string[], datacenter = "dc1" } = {},
  ) {
    const identity = { node: name, nodeId: `id-of-${name}`, datacenter };
    const tags = { ...ownTags(identity, 0), role: "consul", port: "8300" };
    const messenger = new Messenger(
      context,
      host,
      new Envelope({ keyring: keys.length ? new Keyring(keys) : undefined }),
    );
    this.pool = new Pool(context, {
      messenger,
      self: createNode(name, { host: host.ip, port: PORT }, tags),
      timings: LAN_TIMINGS,
      // A real server needs no other server as its witness.
      policy: { admits: (node) => !objectionTo(node, identity), isServer: () => false },
      reapAfterMs: (node) => requestedReapMs(node) ?? Infinity,
      coordinates: true,
      saveKeys: async () => {},
      vet: () => {},
    });
    this.loop = new JoinLoop(context, {
      pool: this.pool,
      dialer: new Dialer(context, messenger, async () => []),
      admission: new Admission(context, this.pool, identity),
      configured: [],
      remembered: [],
      retryIntervalMs: 5_000,
      retryMax: 0,
      prepare: async () => {},
    });
    new Upkeep(context, this.pool, this.loop);
    this.loop.start();
  }

  /** Makes this server the first member of a new pool. */
  found() {
    this.pool.engaged = true;
  }

  statusOf(name: string) {
    return this.pool.members.get(name)?.status;
  }

  /** Keeps `serfHealth` in the catalog equal to this server's view, as a leader does. */
  lead(catalog: ModelCatalog) {
    const { members } = this.pool;
    const reconcile = (name: string, status: string) => {
      if (status === "alive") catalog.listMember(name);
      else if (status === "failed" && catalog.nodes.has(name)) catalog.listMember(name, "critical");
      else if (status === "left") catalog.nodes.delete(name);
    };
    members.events.on(({ type, entry }) =>
      reconcile(entry.node.name, type === "reap" ? "left" : entry.status),
    );
    const reconcileAll = () => {
      for (const { node, status } of members.all()) reconcile(node.name, status);
      this.context.clock.after(RECONCILE_MS, reconcileAll);
    };
    reconcileAll();
  }
}
