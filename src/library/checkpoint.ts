import type { AgentOptions } from "../agent/options.js";
import type { CheckResult } from "../catalog/definitions.js";
import { systemClock } from "../runtime/clock.js";
import type { Notice, SavedCheck, SavedService, Setup, Started } from "./protocol.js";

/** A copy, outside the worker, of all that the next one needs to carry on as the same node. */
export class Checkpoint {
  readonly #services = new Map<string, SavedService>();
  readonly #checks = new Map<string, SavedCheck>();
  readonly #heartbeats = new Map<string, { result: CheckResult; at: number }>();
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
    if (notice.type === "servers") this.#servers = notice.addresses;
    if (notice.type === "service") setOrDelete(this.#services, notice.id, notice.saved);
    if (notice.type === "check") setOrDelete(this.#checks, notice.id, notice.saved);
    if (notice.type === "check" && !notice.saved) this.#heartbeats.delete(notice.id);
  }

  noteHeartbeat(checkId: string, result: CheckResult): void {
    if (this.#checks.has(checkId)) this.#heartbeats.set(checkId, { result, at: systemClock.now() });
  }

  setup(): Setup {
    if (!this.#started) return this.#setup;
    const setup = onSamePorts(this.#setup, this.#started);
    // A data directory holds all the rest.
    if (setup.agent.dataDir) return { ...setup, restore: { services: [], checks: [] } };

    // Not added to `join`, which is tried for good: a server's address may pass to another pool.
    const agent = {
      ...setup.agent,
      recentServers: this.#servers,
      encrypt: this.#keys ?? setup.agent.encrypt,
    };
    const checks = [...this.#checks].map(([id, saved]): SavedCheck => {
      const last = this.#heartbeats.get(id);
      return { ...saved, heartbeat: last && { result: last.result, ageMs: systemClock.now() - last.at } };
    });
    return { ...setup, agent, restore: { services: [...this.#services.values()], checks } };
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
