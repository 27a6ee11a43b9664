import type { Messenger } from "../../gossip/messenger.js";
import { Pool } from "../../gossip/pool.js";
import { type GossipTimings, LAN_TIMINGS } from "../../gossip/timings.js";
import { createNode } from "../../gossip/wire/node.js";
import type { PoolState } from "../../gossip/wire/stream.js";
import type { Endpoint } from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { TsagentError } from "../../runtime/errors.js";
import { type Identity, isServer, objectionTo, ownTags, requestedReapMs } from "./consul-tags.js";
import type { MembershipOptions } from "./options.js";
import { refusalFor, standingIn } from "./standing.js";

const DEFAULT_RECONNECT_TIMEOUT_MS = 72 * 3_600_000;
const DEFAULT_ADVERTISED_RECONNECT_TIMEOUT_MS = 15 * 60_000;
/** How long a member that has left stays listed. */
const TOMBSTONE_MS = 24 * 3_600_000;

/** A gossip member that behaves as a Consul client. */
export function createPool(
  context: Context,
  messenger: Messenger,
  address: Endpoint,
  options: MembershipOptions,
): Pool {
  const tags = ownTags(
    options,
    options.advertiseReconnectTimeoutMs ?? DEFAULT_ADVERTISED_RECONNECT_TIMEOUT_MS,
  );
  const failedMs = options.reconnectTimeoutMs ?? DEFAULT_RECONNECT_TIMEOUT_MS;
  const pool: Pool = new Pool(context, {
    messenger,
    self: createNode(options.node, address, tags),
    timings: withDefaults(options.gossip),
    policy: { admits: (node) => objectionTo(node, options) === undefined, isServer: isServer },
    reapAfterMs: (node, status) => requestedReapMs(node) ?? (status === "left" ? TOMBSTONE_MS : failedMs),
    coordinates: !options.disableCoordinates,
    saveKeys: async (keys) => options.saveKeys?.(keys),
    vet: (theirs) => vet(pool, theirs, options),
  });
  return pool;
}

/** A peer has dialled us with its state. Throws if we must not merge it. */
function vet({ engaged, swim }: Pool, theirs: PoolState, us: Identity): void {
  if (swim.leaving) throw new TsagentError("CLOSED", "this agent is leaving the pool");
  for (const record of theirs.join || !engaged ? theirs.records : []) {
    const refusal = refusalFor(record, us);
    if (refusal) throw refusal;
  }
  const { kind } = standingIn(theirs, swim.self);
  if (!engaged && (kind === "held" || kind === "reserved" || kind === "stuck")) {
    throw new TsagentError("NAME_CONFLICT", "the pool has another record under this agent's name");
  }
}

/** A key that is present but undefined must not hide its default. */
function withDefaults(given: Partial<GossipTimings> = {}): GossipTimings {
  return {
    ...LAN_TIMINGS,
    ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)),
  };
}
