import { boolean, list, oneOf, text } from "../input/shape.js";
import { formatEndpoint } from "../runtime/address.js";
import { hasCode, TsagentError } from "../runtime/errors.js";
import { SerialQueue } from "../runtime/serial-queue.js";
import { AgentEvents } from "./agent-events.js";
import { Checkpoint } from "./checkpoint.js";
import { readCheck, readService } from "./input/definitions.js";
import { readChanges, readOptions } from "./input/options.js";
import * as read from "./input/readers.js";
import { createKv } from "./kv.js";
import { launcherFor } from "./launch.js";
import { EngineLink } from "./link.js";
import { acquireLock } from "./lock.js";
import { createLookup } from "./lookup.js";
import { Registrations } from "./registrations.js";
import { SharedWatches } from "./shared-watches.js";
import type { Agent } from "./types/agent.js";
import type { AgentOptions } from "./types/options.js";

const { argument, fields, OPTIONS, REQUEST_FIELDS } = read;
const SERVICE = argument("service");
const ID = argument("id");

const WATCH_FIELDS = {
  ...REQUEST_FIELDS,
  tags: list(text),
  worstStatus: oneOf("passing", "warning", "critical"),
};
const watchOptions = fields(WATCH_FIELDS);
const discoverOptions = fields({ ...WATCH_FIELDS, allowStale: boolean });
const eventOptions = fields({ ...REQUEST_FIELDS, nodeFilter: text, serviceFilter: text, tagFilter: text });
const leaveOptions = fields({ drain: read.milliseconds, signal: read.signal });

/**
 * Starts a Consul client node. It resolves after the first attempt to join, or after 2 s, and keeps trying in the
 * background. It rejects for a bad option, a port in use, or a pool that refuses the node; never for one that is down.
 */
export async function startAgent(options: AgentOptions = {}): Promise<Agent> {
  const { setup, inline, logger } = readOptions(options);
  const checkpoint = new Checkpoint(setup);
  const link = new EngineLink(await launcherFor(setup, inline), () => checkpoint.setup());
  const events = new AgentEvents(link, logger);
  const registrations = new Registrations(link);
  const watches = new SharedWatches(link);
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

  const discover: Agent["discover"] = async (service, options) => {
    const { signal, allowStale, ...scope } = discoverOptions(options, OPTIONS);
    const question = { kind: "service" as const, name: read.name(service, SERVICE), ...scope };
    return (await watches.read(question, { signal, allowStale })).instances.slice();
  };

  return {
    get node() {
      return node;
    },
    httpAddress: started.httpAddress,
    dnsAddress: started.dnsEndpoint && formatEndpoint(started.dnsEndpoint),
    closed,

    joined: async (options) => link.call("joined", undefined, read.waitOptions(options, OPTIONS).signal),
    status: () => link.call("status", undefined),
    members: () => link.call("members", undefined),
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

    discover,
    watch(service, options) {
      const { signal, ...scope } = watchOptions(options, OPTIONS);
      return watches.iterate({ kind: "service", name: read.name(service, SERVICE), ...scope }, signal);
    },
    lookup: createLookup(discover, setup.agent.domain ?? "consul"),

    kv: createKv(link, watches),
    lock: (key, options) => acquireLock(link, started.node.name, key, options),
    async fireEvent(name, payload = "", options) {
      const { signal, ...rest } = eventOptions(options, OPTIONS);
      const event = {
        name: read.name(name, argument("name")),
        payload: read.bytes(payload, argument("payload")),
      };
      return link.call("fireEvent", { ...event, ...rest }, signal);
    },

    reload: createReload(link, checkpoint),
    async leave(options) {
      const { drain = 0, signal } = leaveOptions(options, OPTIONS);
      await leave(link, drain, signal);
      await closed;
    },
  };
}

/** The core shares its checks of addresses and metadata with calls, for which they are arguments. */
function blameOptions(error: unknown): never {
  throw hasCode(error, "INVALID_ARGUMENT") ? new TsagentError("INVALID_CONFIG", error.message) : error;
}

async function leave(link: EngineLink, drainMs: number, signal?: AbortSignal): Promise<void> {
  try {
    await link.call("leave", drainMs, signal);
  } catch (error) {
    // The abort may have come before the engine heard of the leave, and its reason may have any code.
    if (signal?.aborted) return leave(link, 0);
    if (hasCode(error, "CLOSED")) return;
    // With no worker to leave through, all that remains is to stop trying for one.
    link.close();
  }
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
