import { isJoinString } from "../../cloud/join-string.js";
import type { PoolOptions } from "../../gossip/gossip.js";
import type { LineDialer } from "../../gossip/line-sockets.js";
import { LAN_TIMINGS } from "../../gossip/timings.js";
import type { Transport } from "../../gossip/transport.js";
import type { Codec } from "../../gossip/wire/codec.js";
import { createNode } from "../../gossip/wire/node.js";
import { type Endpoint, parseHostPort } from "../../runtime/address.js";
import type { AgentOptions } from "../options.js";
import { consulRules } from "./consul-rules.js";
import { type MemberIdentity, ownTags } from "./consul-tags.js";
import type { Dialable, Resolver } from "./dialer.js";
import type { JoinOptions } from "./joiner.js";

type GossipOption =
  | "bind"
  | "port"
  | "advertise"
  | "join"
  | "lookupPort"
  | "awsSource"
  | "retryIntervalMs"
  | "retryMax"
  | "gossip"
  | "reconnectTimeoutMs"
  | "advertiseReconnectTimeoutMs"
  | "disableCoordinates"
  | "disableLifelines"
  | "allowedCidrs"
  | "encryptVerifyIncoming"
  | "encryptVerifyOutgoing";

export interface MembershipOptions extends MemberIdentity, Pick<AgentOptions, GossipOption> {
  /** Base64, the primary first. */
  keys?: readonly string[];
  /** Gossip addresses from an earlier run, tried when those in `join` fail. */
  rememberedServers?: readonly string[];
  /** Those of a run that ended a moment ago, tried along with `join`. Like the above, only until we are a member. */
  recentServers?: readonly string[];
  /** Called when the keyring changes. `consul keyring` is answered only once it resolves. */
  saveKeys?(keys: string[]): Promise<void>;
}

/** What the simulator, the load generator and the library replace. */
export interface MembershipSeams {
  transport?: Transport;
  /** Used only with real sockets, and so not with `transport`. */
  lineDialer?: LineDialer;
  resolve?: Resolver;
  codec?: Codec;
}

export const DEFAULT_GOSSIP_PORT = 8301;
const DEFAULT_RETRY_INTERVAL_MS = 5_000;
const DEFAULT_ADVERTISED_RECONNECT_TIMEOUT_MS = 15 * 60_000;

export function joinOptions(options: MembershipOptions, configured: Dialable[] = []): JoinOptions {
  const { rememberedServers = [], recentServers = [] } = options;
  return {
    targets: {
      configured,
      remembered: rememberedServers.map(parseJoinAddress),
      recent: recentServers.map(parseJoinAddress),
    },
    retryIntervalMs: options.retryIntervalMs ?? DEFAULT_RETRY_INTERVAL_MS,
    retryMax: options.retryMax ?? 0,
  };
}

export function gossipOptions(
  options: MembershipOptions,
  address: Endpoint,
  { transport, codec }: { transport: Transport; codec?: Codec },
): Omit<PoolOptions, "delegate"> {
  const reconnectTimeoutMs = options.advertiseReconnectTimeoutMs ?? DEFAULT_ADVERTISED_RECONNECT_TIMEOUT_MS;
  // A key that is present but undefined must not hide its default.
  const timings = Object.entries(options.gossip ?? {}).filter(([, value]) => value !== undefined);
  const lifelines = !options.disableLifelines && transport.dialLine !== undefined;
  return {
    transport,
    self: createNode(options.node, address, ownTags(options, reconnectTimeoutMs, lifelines)),
    timings: { ...LAN_TIMINGS, ...Object.fromEntries(timings) },
    rules: consulRules(options, codec),
    codec,
    coordinates: !options.disableCoordinates,
    verifyIncoming: options.encryptVerifyIncoming,
    verifyOutgoing: options.encryptVerifyOutgoing,
    saveKeys: async (keys) => options.saveKeys?.(keys),
  };
}

export async function configuredTargets(
  options: Pick<AgentOptions, "join" | "lookupPort" | "awsSource">,
): Promise<Dialable[]> {
  const { join = [], lookupPort: port = DEFAULT_GOSSIP_PORT, awsSource } = options;
  if (!join.some(isJoinString)) return join.map(parseJoinAddress);
  const { AddressLookup } = await import("../../cloud/lookup.js");
  return join.map((entry) =>
    isJoinString(entry) ? new AddressLookup(entry, { port, awsSource }) : parseJoinAddress(entry),
  );
}

export function parseJoinAddress(address: string): Endpoint {
  const { host, port = DEFAULT_GOSSIP_PORT } = parseHostPort(address);
  return { host, port };
}
