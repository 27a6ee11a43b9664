import { boolean, oneOf, text } from "../input/shape.js";
import { formatEndpoint } from "../runtime/address.js";
import { Counters } from "../runtime/counters.js";
import { hasCode, TsagentError } from "../runtime/errors.js";
import { SerialQueue } from "../runtime/serial-queue.js";
import { AgentEvents } from "./agent-events.js";
import { Checkpoint } from "./checkpoint.js";
import { Diagnostics } from "./diagnostics.js";
import { readCheck, readService } from "./input/definitions.js";
import { readChanges, readOptions, type ReadOptions } from "./input/options.js";
import * as read from "./input/readers.js";
import { createKv } from "./kv.js";
import { type Launch, launcherFor } from "./launch.js";
import { createLeave } from "./leave.js";
import { EngineLink } from "./link.js";
import { acquireLock } from "./lock.js";
import { createLookup } from "./lookup.js";
import { Outgoing } from "./outgoing.js";
import { Registrations } from "./registrations.js";
import { bareDomain } from "./service-name.js";
import { SharedWatches } from "./shared-watches.js";
import type { Agent } from "./types/agent.js";
import type { AgentOptions } from "./types/options.js";

const { argument, fields, OPTIONS, REQUEST_FIELDS, WATCH_FIELDS } = read;
const SERVICE = argument("service");
const ID = argument("id");

const watchOptions = fields(WATCH_FIELDS);
const discoverOptions = fields({ ...WATCH_FIELDS, allowStale: boolean });
const eventOptions = fields({ ...REQUEST_FIELDS, nodeFilter: text, serviceFilter: text, tagFilter: text });
const metricsOptions = fields({ format: oneOf("data", "prometheus") });

/**
 * Starts a Consul client node. It resolves after the first attempt to join, or after 2 s, and keeps trying in the
 * background. It rejects for a bad option, a port in use, or a pool that refuses the node; never for one that is down.
 */
export async function startAgent(options: AgentOptions = {}): Promise<Agent> {
  const given = readOptions(options);
  return startWith(given, await launcherFor(given.setup, given.inline));
}

/** The test cluster launches an engine of its own. */
export async function startWith({ setup, logger }: ReadOptions, launch: Launch): Promise<Agent> {
  const checkpoint = new Checkpoint(setup);
  const link = new EngineLink(launch, () => checkpoint.setup());
  const events = new AgentEvents(link, logger);
  const registrations = new Registrations(link);
  const counters = new Counters();
  link.failures.on(() => counters.add("worker_failures"));
  const watches = new SharedWatches(link, counters);
  watches.hidden.on((problem) => events.report(problem));
  link.notices.on((notice) => {
    checkpoint.note(notice);
    if (notice.type === "reaped") registrations.noteReaped(notice.id);
  });

  const started = await link.start().catch(blameOptions);
  checkpoint.noteStart(started);
  let node = Object.freeze(started.node);
  link.notices.on((notice) => {
    if (notice.type === "address" && notice.address !== node.address)
      node = Object.freeze({ ...node, address: notice.address });
  });
  const closed = link.closed.then(() => registrations.close());
  const domain = bareDomain(setup.agent.domain ?? "consul");
  const diagnostics = new Diagnostics(link, node.name);
  const outgoing = new Outgoing({ domain, watches, counters, diagnostics });

  const discover: Agent["discover"] = async (service, options) => {
    const { signal, allowStale, ...scope } = discoverOptions(options, OPTIONS);
    const question = { kind: "service" as const, name: read.name(service, SERVICE), ...scope };
    return (await watches.read(question, { signal, allowStale })).instances.slice();
  };

  return {
    get node() {
      return node;
    },
    domain,
    httpAddress: started.httpAddress,
    dnsAddress: started.dnsEndpoint && formatEndpoint(started.dnsEndpoint),
    closed,

    joined: async (options) => link.call("joined", undefined, read.waitOptions(options, OPTIONS).signal),
    status: () => link.call("status", undefined),
    members: () => link.call("members", undefined),
    metrics: createMetrics(link, counters),
    on: (name, listener) => events.on(name, listener),

    register: async (service) => registrations.addService(readService(service)),
    registerCheck: async (check) => registrations.addCheck(readCheck(check)),
    service: async (id) => registrations.findService(read.name(id, ID)),
    check: async (id) => registrations.findCheck(read.name(id, ID)),
    enableMaintenance: async (reason) =>
      link.call("maintain", {
        serviceId: "",
        enable: true,
        reason: read.optionalText(reason, argument("reason")),
      }),
    disableMaintenance: () => link.call("maintain", { serviceId: "", enable: false }),

    discover: diagnostics.traced("discover", discover),
    watch(service, options) {
      const { signal, ...scope } = watchOptions(options, OPTIONS);
      return watches.iterate({ kind: "service", name: read.name(service, SERVICE), ...scope }, signal);
    },
    lookup: createLookup(discover, domain),
    fetch: outgoing.fetch,
    call: outgoing.call,

    kv: createKv(link, watches, diagnostics),
    lock: (key, options) =>
      diagnostics.trace("lock", key, () => acquireLock(link, counters, node.name, key, options)),
    async fireEvent(name, payload = "", options) {
      const { signal, ...rest } = eventOptions(options, OPTIONS);
      const event = {
        name: read.name(name, argument("name")),
        payload: read.bytes(payload, argument("payload")),
      };
      return diagnostics.trace("fireEvent", name, () =>
        link.call("fireEvent", { ...event, ...rest }, signal),
      );
    },

    reload: createReload(link, checkpoint),
    leave: createLeave({ link, closed, outgoingSettled: () => outgoing.settled() }),
  };
}

/** The core throws INVALID_ARGUMENT for a bad address or metadata. In an option, that is INVALID_CONFIG. */
function blameOptions(error: unknown): never {
  throw hasCode(error, "INVALID_ARGUMENT") ? new TsagentError("INVALID_CONFIG", error.message) : error;
}

function createMetrics(link: EngineLink, counters: Counters): Agent["metrics"] {
  return (async (options: unknown) => {
    const { format } = metricsOptions(options, OPTIONS);
    const [figures, { metricsOf, prometheusText }] = await Promise.all([
      link.call("figures", undefined),
      import("./metrics.lazy.js"),
    ]);
    const metrics = metricsOf(figures, counters);
    return format === "prometheus" ? prometheusText(metrics) : metrics;
  }) as Agent["metrics"];
}

function createReload(link: EngineLink, checkpoint: Checkpoint): Agent["reload"] {
  // One at a time, or the later would undo the earlier.
  const reloads = new SerialQueue();
  return async (given) => {
    const withChanges = readChanges(given);
    return reloads.run(async () => {
      const changed = withChanges(checkpoint.options);
      await link.call("reload", changed).catch(blameOptions);
      checkpoint.options = changed;
    });
  };
}
