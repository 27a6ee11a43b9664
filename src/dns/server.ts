import type { DnsAgent } from "./catalog-reader.js";
import { listen, type Listener } from "./listener.js";
import type { DnsOptions, DnsServer } from "./options.js";
import { Responder } from "./responder.js";

/** Serves Consul's DNS interface. If one address cannot be bound, none stays bound. */
export async function startDns(agent: DnsAgent, options: DnsOptions): Promise<DnsServer> {
  const responder = new Responder(agent, options);
  const listeners: Listener[] = [];
  const close = async (): Promise<void> => {
    responder.close();
    await Promise.all(listeners.map((listener) => listener.close()));
  };
  try {
    for (const endpoint of options.listen) listeners.push(await listen(agent.context, endpoint, responder));
  } catch (error) {
    await close();
    throw error;
  }
  return {
    addresses: listeners.map(({ address }) => address),
    reload: (settings) => responder.configure(settings),
    close,
  };
}
