import { Tokens } from "../../src/acl/tokens.js";
import type { DnsSettings } from "../../src/dns/options.js";
import { startDns } from "../../src/dns/server.js";
import { defer } from "../support/cleanup.js";
import { manualContext } from "../support/context.js";
import { watchesOver } from "../support/discovery.js";
import { ask, type AskOptions } from "./client.js";

export function instance(node: string, address: string, service = {}, nodeFields = {}) {
  return {
    Node: { Node: node, Address: address, Datacenter: "dc1", Meta: { rack: "r1" }, ...nodeFields },
    Service: { ID: "web", Service: "web", Address: "", Port: 80, Weights: null, ...service },
    Checks: null,
  };
}

/** An agent whose servers are a function, for catalogs and faults that are hard to get from real ones. */
export function fakeAgent(reply: (method: string, args) => unknown) {
  const context = manualContext();
  const calls: { method: string; args }[] = [];
  const servers = {
    async call(method: string, args) {
      calls.push({ method, args });
      return { Index: 1, LastContact: 0, KnownLeader: true, ...(await reply(method, args)) };
    },
  };
  const identity = { node: "me", datacenter: "dc1", domain: "consul" };
  const tokens = new Tokens();
  return { context, calls, servers, tokens, identity, watches: watchesOver(context, servers.call).watches };
}

export async function serveDns(reply: Parameters<typeof fakeAgent>[0], settings: DnsSettings = {}) {
  const agent = fakeAgent(reply);
  const server = await startDns(agent, { listen: [{ host: "127.0.0.1", port: 0 }], ...settings });
  defer(() => server.close().then(() => agent.watches.close()));
  const [address] = server.addresses;
  return {
    ...agent,
    server,
    address,
    ask: (name: string, type?: string, options?: AskOptions) => ask(address, name, type, options),
  };
}
