import { consulRules } from "../../src/agent/membership/consul-rules.js";
import { ownTags, requestedReapMs } from "../../src/agent/membership/consul-tags.js";
import type { Joiner } from "../../src/agent/membership/joiner.js";
import { Lifecycle } from "../../src/agent/membership/lifecycle.js";
import { joinOptions } from "../../src/agent/membership/options.js";
import { createGossip } from "../../src/gossip/gossip.js";
import { Pool } from "../../src/gossip/pool.js";
import { LAN_TIMINGS } from "../../src/gossip/timings.js";
import { Keyring } from "../../src/gossip/wire/keyring.js";
import { createNode } from "../../src/gossip/wire/node.js";
import type { Context } from "../../src/runtime/context.js";
import type { ModelCatalog } from "../support/model-catalog.js";
import { type Host, PORT } from "./network.js";

const RECONCILE_MS = 60_000;

/** Stands in for a Consul server: our own gossip code under a server's tags. */
export class ModelServer {
  pool!: Pool;
  readonly joiner: Joiner;

  constructor(
    readonly context: Context,
    readonly host: Host,
    readonly name: string,
    { keys = [] as string[], datacenter = "dc1" } = {},
  ) {
    const identity = { node: name, nodeId: `id-of-${name}`, datacenter };
    const tags = { ...ownTags(identity, 0), role: "consul", port: "8300" };
    const rules = { ...consulRules(identity), reapAfterMs: (node) => requestedReapMs(node) ?? Infinity };
    const lifecycle = new Lifecycle(context, joinOptions(identity), (delegate) => {
      const options = {
        transport: host,
        keyring: keys.length ? new Keyring(keys) : undefined,
        self: createNode(name, { host: host.ip, port: PORT }, tags),
        timings: LAN_TIMINGS,
        delegate,
        rules,
        coordinates: true,
        saveKeys: async () => {},
      };
      // A real server needs no other server as its witness.
      this.pool = new Pool(context, { ...options, rules: { ...rules, isServer: () => false } });
      return createGossip(context, options, this.pool);
    });
    this.joiner = lifecycle.joiner;
    lifecycle.start();
  }

  /** Makes this server the first member of a new pool. */
  found() {
    this.pool.announce();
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
