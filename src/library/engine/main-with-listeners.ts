// The entry of the larger engine, which can serve HTTP and DNS, log in, use auto_config, and look up join addresses.
import type { MessagePort } from "node:worker_threads";
import type { Agent } from "../../agent/agent.js";
import { formatEndpoint } from "../../runtime/address.js";
import type { Setup } from "../protocol.js";
import { Engine, type Listeners } from "./engine.js";

async function startListeners(agent: Agent, setup: Setup): Promise<Listeners> {
  const dns = setup.dns && (await (await import("../../dns/server.js")).startDns(agent, setup.dns));
  const dnsAddresses = (): string[] =>
    (dns?.addresses ?? []).flatMap((endpoint) =>
      ["udp", "tcp"].map((scheme) => `${scheme}://${formatEndpoint(endpoint)}`),
    );
  try {
    const http =
      setup.http &&
      (await (await import("../../http/server.js")).startHttp(agent, setup.http, { dnsAddresses }));
    return {
      httpAddress: http?.addresses[0],
      dnsEndpoint: dns?.addresses[0],
      reload: async () => http?.reload(setup.http!),
      close: async () => void (await Promise.allSettled([http?.close(), dns?.close()])),
    };
  } catch (error) {
    await dns?.close();
    throw error;
  }
}

export function serve(port: MessagePort, linePort?: MessagePort): void {
  new Engine(port, { startListeners, linePort }).listen();
}
