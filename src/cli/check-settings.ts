import { isDeepStrictEqual } from "node:util";
import { configuredSteps } from "../agent/configured.js";
import { loadEnrolment, resolveSettings } from "../agent/settings.js";
import type { HostSettings } from "../config/settings.js";

/** Applies the rules of the agent, of HTTP and of DNS without binding or writing anything. */
export async function checkSettings({ agent, http, dns }: HostSettings): Promise<void> {
  const resolved = resolveSettings(agent);
  configuredSteps(resolved);
  await loadEnrolment(resolved);
  if (http) (await import("../http/serving/settings.js")).resolveSettings(http);
  if (dns) (await import("../dns/settings.js")).resolveSettings(resolved.domain, dns);
}

/** The config keys, and never the values, of the settings that differ and that a reload does not apply. */
export function needingRestart(running: HostSettings, wanted: HostSettings): string[] {
  const before = running.fixedAtStart;
  const after = wanted.fixedAtStart;
  return Object.keys({ ...before, ...after }).filter((key) => !isDeepStrictEqual(before[key], after[key]));
}
