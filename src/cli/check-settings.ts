import { isDeepStrictEqual } from "node:util";
import { configuredSteps } from "../agent/configured.js";
import { resolveSettings } from "../agent/settings.js";
import type { HostSettings } from "../config/settings.js";

/** Applies the rules of the agent, of HTTP and of DNS without binding or writing anything. */
export async function checkSettings({ agent, http, dns }: HostSettings): Promise<void> {
  const resolved = resolveSettings(agent);
  configuredSteps(resolved);
  if (http) (await import("../http/serving/settings.js")).resolveSettings(http);
  if (dns) (await import("../dns/settings.js")).resolveSettings(resolved.domain, dns);
}

function fixedAtStart({
  agent,
  http,
  dns,
  log,
  pidFile,
  socketOwner,
  autoReload,
}: HostSettings): Record<string, unknown> {
  const { services, checks, nodeMeta, tls, acl, ...rest } = agent;
  return {
    ...rest,
    acl: { ...acl, tokens: undefined },
    tls: { isOn: tls !== undefined, autoEncrypt: tls?.autoEncrypt },
    listeners: [http?.listeners, dns?.listen, socketOwner],
    logOutput: [log.json, log.file],
    pidFile,
    autoReload,
  };
}

/** Names, and never values, of the settings that differ and that a reload does not apply. */
export function needingRestart(running: HostSettings, wanted: HostSettings): string[] {
  const [before, after] = [fixedAtStart(running), fixedAtStart(wanted)];
  return Object.keys({ ...before, ...after })
    .filter((name) => !isDeepStrictEqual(before[name], after[name]))
    .map((name) => name.replace(/Ms$/, "").replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`));
}
