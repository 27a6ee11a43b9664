import type { Transport } from "../../gossip/transport.js";
import { type Endpoint, parseHostPort } from "../../runtime/address.js";
import type { AgentOptions } from "../options.js";
import type { Identity } from "./consul-tags.js";
import type { Resolver } from "./dialer.js";

type GossipOption =
  | "bind"
  | "port"
  | "advertise"
  | "join"
  | "retryIntervalMs"
  | "retryMax"
  | "gossip"
  | "reconnectTimeoutMs"
  | "advertiseReconnectTimeoutMs"
  | "disableCoordinates"
  | "encryptVerifyIncoming"
  | "encryptVerifyOutgoing";

export interface MembershipOptions extends Identity, Pick<AgentOptions, GossipOption> {
  /** Base64, the primary first. */
  keys?: readonly string[];
  /** Gossip addresses from an earlier run, tried when those in `join` fail. */
  rememberedServers?: readonly string[];
  /** Those of a run that ended a moment ago, tried along with `join`. Like the above, only until we are a member. */
  recentServers?: readonly string[];
  /** Called when the keyring changes. `consul keyring` is answered only once it resolves. */
  saveKeys?(keys: string[]): Promise<void>;
}

/** What the simulator replaces. */
export interface MembershipSeams {
  transport?: Transport;
  resolve?: Resolver;
}

export const DEFAULT_GOSSIP_PORT = 8301;
export const DEFAULT_RETRY_INTERVAL_MS = 5_000;

export function parseJoinAddress(address: string): Endpoint {
  const { host, port = DEFAULT_GOSSIP_PORT } = parseHostPort(address);
  return { host, port };
}
