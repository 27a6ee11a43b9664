import { consulRules } from "../agent/membership/consul-rules.js";
import { ownTags, requestedReapMs } from "../agent/membership/consul-tags.js";
import type { Joiner } from "../agent/membership/joiner.js";
import { Lifecycle } from "../agent/membership/lifecycle.js";
import { joinOptions } from "../agent/membership/options.js";
import { createGossip } from "../gossip/gossip.js";
import { Pool } from "../gossip/pool.js";
import type { MemberStatus } from "../gossip/serf/member-table.js";
import { LAN_TIMINGS } from "../gossip/timings.js";
import type { Transport } from "../gossip/transport.js";
import type { Keyring } from "../gossip/wire/keyring.js";
import { createNode, type GossipNode, type Tags, tagsOf } from "../gossip/wire/node.js";
import type { Context } from "../runtime/context.js";
import type { Catalog } from "./catalog.js";

export const RPC_PORT = 8300;
const RECONCILE_MS = 60_000;

export interface GossipServerOptions {
  name: string;
  host: string;
  transport: Transport;
  datacenter: string;
  keyring?: Keyring;
  tags?: Tags;
}

/** Stands in for a Consul server in the pool: our own gossip code under a server's tags. */
export class GossipServer {
  pool!: Pool;
  readonly joiner: Joiner;
  readonly name: string;

  constructor(
    readonly context: Context,
    { name, host, transport, datacenter, keyring, tags }: GossipServerOptions,
  ) {
    const identity = { node: name, nodeId: `id-of-${name}`, datacenter };
    const allTags = { ...ownTags(identity, 0), role: "consul", port: String(RPC_PORT), ...tags };
    const reapAfterMs = (node: GossipNode): number => requestedReapMs(node) ?? Infinity;
    const rules = { ...consulRules(identity), reapAfterMs };
    const lifecycle = new Lifecycle(context, joinOptions(identity), (delegate) => {
      const options = {
        transport,
        keyring,
        self: createNode(name, { host, port: transport.port }, allTags),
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
    this.name = name;
    this.joiner = lifecycle.joiner;
    lifecycle.start();
  }

  /** Makes this server the first member of a new pool. */
  found(): void {
    this.pool.announce();
  }

  statusOf(name: string): MemberStatus | undefined {
    return this.pool.members.get(name)?.status;
  }

  /** Keeps `serfHealth` in the catalog equal to this server's view, as a leader does. */
  lead(catalog: Catalog): void {
    const { members } = this.pool;
    const reconcile = (node: GossipNode, status: MemberStatus): void => {
      const details = { ID: tagsOf(node).id, Address: node.host, Datacenter: tagsOf(node).dc };
      if (status === "alive") catalog.listMember(node.name, "passing", details);
      else if (status === "failed" && catalog.find(node.name)) catalog.listMember(node.name, "critical");
      else if (status === "left") catalog.deregister({ Node: node.name });
    };
    members.events.on(({ type, entry }) => reconcile(entry.node, type === "reap" ? "left" : entry.status));
    const reconcileAll = (): void => {
      for (const { node, status } of members.all()) reconcile(node, status);
      this.context.clock.after(RECONCILE_MS, reconcileAll);
    };
    reconcileAll();
  }
}
