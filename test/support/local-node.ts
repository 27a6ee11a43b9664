import { configuredSteps } from "../../src/agent/configured.js";
import type { AgentOptions } from "../../src/agent/options.js";
import { Registry } from "../../src/agent/registry.js";
import { nodeEntry, resolveSettings } from "../../src/agent/settings.js";
import { AntiEntropy } from "../../src/catalog/anti-entropy.js";
import { LocalState } from "../../src/catalog/local-state.js";
import { Remembered } from "../../src/agent/remembered.js";
import { type DataDir, openDataDir } from "../../src/store/data-dir.js";
import { Tokens } from "../../src/acl/tokens.js";
import { Watches } from "../../src/discovery/watches.js";
import { CheckRunner } from "../../src/checks/runner.js";
import { defer } from "./cleanup.js";
import { manualContext } from "./context.js";
import { ModelCatalog } from "./model-catalog.js";

/** An agent without gossip, on a virtual clock, which the leader of a model catalog already lists. */
export function localNode(options: AgentOptions = {}, dir?: DataDir, context = manualContext()) {
  const settings = resolveSettings({ node: "n1", ...options });
  const catalog = new ModelCatalog();
  catalog.listMember("n1");
  /** Replace `call` to come between the node and the catalog. */
  const link = { call: (method, args) => catalog.call(method, args) };
  const tokens = new Tokens(settings.acl?.tokens);
  const local = new LocalState(context, nodeEntry(settings, "id", "127.0.0.200"), settings);
  const watches = new Watches(context, link);
  const runner = new CheckRunner(context, {
    local,
    tokens,
    watches,
    ttlJournal: dir?.ttl,
    outputMaxSize: 4096,
  });
  const registry = new Registry(context, { local, runner, journal: dir?.registrations, settings });
  const prompts: number[] = [];
  const sync = new AntiEntropy(context, {
    caller: link,
    local,
    tokens,
    intervalMs: 60_000,
    poolSize: () => 3,
    promptLeader: () => prompts.push(context.clock.now()),
  });
  registry.start(configuredSteps(settings));
  sync.resume();
  return {
    ...context,
    ...{ catalog, link, tokens, local, registry, sync, prompts },
    listed: () => catalog.nodes.get("n1")!,
    advance: (ms = 0) => context.clock.advanceAsync(ms),
    statusOf: (checkId: string) => local.checks.get(checkId)?.entry.Status,
    pass: (output = "", id = "service:web") => registry.updateCheck(id, { status: "passing", output }),
  };
}

/** One run of an agent on the data directory `path`, `atMs` into the story. */
export async function runOn(path: string, options: AgentOptions = {}, atMs = 0) {
  const context = manualContext();
  context.clock.wallOffsetMs += atMs;
  const dir = await openDataDir(path, context.log);
  defer(dir.close);
  const remembered = new Remembered(resolveSettings({ node: "n1", ...options }), dir, context.log);
  const warnings = () =>
    context.log.lines.filter(({ level }) => level === "warn").map(({ message }) => message);
  return { ...localNode(options, dir, context), remembered, warnings, stop: dir.close };
}

export const ttlService = (name = "web", ttlMs = 3_600_000, check = {}) => ({
  name,
  checks: [{ probe: { kind: "ttl" as const, ttlMs }, ...check }],
});
