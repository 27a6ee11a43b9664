/** Consul's `gossip_lan` block. Every member of a pool should use the same values. */
export interface GossipTimings {
  probeIntervalMs: number;
  probeTimeoutMs: number;
  gossipIntervalMs: number;
  gossipNodes: number;
  retransmitMult: number;
  suspicionMult: number;
}

export const LAN_TIMINGS: GossipTimings = {
  probeIntervalMs: 1_000,
  probeTimeoutMs: 500,
  gossipIntervalMs: 200,
  gossipNodes: 3,
  retransmitMult: 4,
  suspicionMult: 4,
};
