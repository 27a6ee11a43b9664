import { findConsul } from "../../scripts/lib/peers.js";

/** Fetches Consul once, before the workers start, and fails the run if there is none. */
export async function setup() {
  process.env.CONSUL_BIN = await findConsul();
}
