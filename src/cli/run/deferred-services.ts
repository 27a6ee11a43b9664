import type { Agent } from "../../agent/agent.js";
import { configuredSteps } from "../../agent/configured.js";
import type { AgentOptions } from "../../agent/options.js";
import { resolveSettings } from "../../agent/settings.js";
import { isWorse } from "../../catalog/health.js";
import type { Loaded } from "../../config/load.js";
import { settingsFromFlags } from "../agent-flags.js";
import { usageError } from "../command-line.js";
import type { RunPlan } from "./flags.js";

/** The agent's settings, with the services of flags and config files held back until the command runs, so that their checks start with it. */
export class DeferredServices {
  readonly #plan: RunPlan;
  #complete: AgentOptions = {};
  #isRegistered = false;

  constructor(plan: RunPlan) {
    this.#plan = plan;
  }

  async load(): Promise<Loaded> {
    const loaded = await settingsFromFlags(this.#plan.line);
    const { agent } = loaded;
    if (!agent.join?.length && !agent.autoConfig)
      throw usageError("give an address to join, such as: --join consul.internal");
    const complete = withServices(agent, this.#plan);
    configuredSteps(resolveSettings(complete));
    this.#complete = complete;
    const nodeChecks = complete.checks?.filter(({ serviceId }) => !serviceId);
    return {
      ...loaded,
      agent: this.#isRegistered ? complete : { ...complete, services: [], checks: nodeChecks },
    };
  }

  async register(agent: Agent): Promise<void> {
    this.#isRegistered = true;
    // Both apply in this turn, so that no restored result reaches the catalog.
    await Promise.all([agent.reload(this.#complete), ...forgetHeartbeats(agent)]);
  }
}

export function withServices(agent: AgentOptions, { line, services }: RunPlan): AgentOptions {
  // --check-cmd is its own permission. It must not let in the scripts of config files, so those are judged first.
  configuredSteps(resolveSettings(agent));
  const scriptChecks = line.last("check-cmd") && agent.scriptChecks !== "all" ? "local" : agent.scriptChecks;
  return {
    ...agent,
    scriptChecks,
    services: [...(agent.services ?? []), ...services],
  };
}

/** A data directory restores TTL results, but those of the services were an earlier command's. */
function forgetHeartbeats({ local, registry }: Agent): Promise<void>[] {
  return [...local.checks.values()].flatMap(({ definition, source, entry }) => {
    const { id, serviceId, probe, status = "critical" } = definition;
    if (!serviceId || probe.kind !== "ttl") return [];
    // A stored check's initial status was chosen by an earlier command, so it is not trusted either.
    const first = source === "config" ? status : "critical";
    // A stored result that is worse stays, because a restart must not improve a status.
    if (isWorse(entry.Status, first)) return [];
    return [registry.updateCheck(id, { status: first, output: "" })];
  });
}
