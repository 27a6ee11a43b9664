import type { AgentOptions } from "../agent/options.js";
import type { SavedCheck, SavedService } from "../agent/registry.js";
import type { Notice, Setup, Started } from "./protocol.js";

/** A copy, outside the worker, of all that the next one needs to carry on as the same node. */
export class Checkpoint {
  readonly #services = new Map<string, SavedService>();
  readonly #checks = new Map<string, SavedCheck>();
  readonly #setup: Setup;
  #started: Started | undefined;
  #keys: string[] | undefined;
  #servers: string[] = [];

  constructor(setup: Setup) {
    this.#setup = setup;
  }

  get options(): AgentOptions {
    return this.#setup.agent;
  }

  set options(options: AgentOptions) {
    this.#setup.agent = options;
  }

  noteStart(started: Started): void {
    this.#started = started;
  }

  note(notice: Notice): void {
    if (notice.type === "keys") this.#keys = notice.keys;
    if (notice.type === "credentials") this.#setup.credentials = notice.credentials;
    if (notice.type === "servers") this.#servers = notice.addresses;
    if (notice.type === "service") setOrDelete(this.#services, notice.id, notice.saved);
    if (notice.type === "check") setOrDelete(this.#checks, notice.id, notice.saved);
    if (notice.type === "result") {
      const saved = this.#checks.get(notice.id);
      if (saved) saved.result = notice.result;
    }
  }

  setup(): Setup {
    if (!this.#started) return this.#setup;
    const setup = onSamePorts(this.#setup, this.#started);
    const restore = { services: [...this.#services.values()], checks: [...this.#checks.values()] };
    // A data directory holds the keys and the servers.
    if (setup.agent.dataDir) return { ...setup, restore };

    // The servers are not added to `join`, which is retried for ever: their addresses may pass to another pool.
    const agent = {
      ...setup.agent,
      recentServers: this.#servers,
      encrypt: this.#keys ?? setup.agent.encrypt,
    };
    return { ...setup, agent, restore };
  }
}

/** Each port that was left for the system to pick becomes the one that it picked. */
function onSamePorts(
  { agent, http, dns, ...rest }: Setup,
  { node, httpAddress, dnsEndpoint }: Started,
): Setup {
  const listeners = http?.listeners?.map((listener) =>
    "port" in listener ? { ...listener, port: Number(httpAddress!.split(":").at(-1)) } : listener,
  );
  return {
    ...rest,
    agent: agent.port === 0 ? { ...agent, port: node.port } : agent,
    http: http && { ...http, listeners },
    dns: dns && { ...dns, listen: [dnsEndpoint!] },
  };
}

function setOrDelete<Value>(map: Map<string, Value>, key: string, value: Value | undefined): void {
  if (value) map.set(key, value);
  else map.delete(key);
}
