import { Keyring } from "../../src/gossip/wire/keyring.js";
import type { Context } from "../../src/runtime/context.js";
import { GossipServer } from "../../src/testing/gossip-server.js";
import type { Host } from "./network.js";

/** A server on a simulated host. */
export class ModelServer extends GossipServer {
  constructor(
    context: Context,
    readonly host: Host,
    name: string,
    { keys = [] as string[], datacenter = "dc1" } = {},
  ) {
    const keyring = keys.length ? new Keyring(keys) : undefined;
    super(context, { name, host: host.ip, transport: host, datacenter, keyring });
  }
}
