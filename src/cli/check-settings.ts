import { isDeepStrictEqual } from "node:util";
import { configuredSteps } from "../agent/configured.js";
import { loadEnrolment, resolveSettings } from "../agent/settings.js";
import type { Loaded } from "../config/load.js";
import { atOriginOf } from "../config/origins.js";
import type { HostSettings } from "../config/settings.js";
import { AGENT_OPTIONS } from "../options/agent.js";
import type { Declaration } from "../options/declaration.js";
import { DNS_OPTIONS, HTTP_OPTIONS } from "../options/listeners.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { phrase, SettingError } from "../runtime/setting-error.js";

/**
 * Applies the rules of the agent, of HTTP and of DNS without binding or writing anything. With `onUnmet`, a service
 * or check that only lacks something from another file is reported there, and is no fault.
 */
export async function checkSettings(loaded: Loaded, onUnmet?: (problem: string) => void): Promise<void> {
  const { agent, http, dns } = loaded;
  const resolved = namingTheFile(loaded, AGENT_OPTIONS, agent, resolveSettings);
  configuredSteps(resolved, {
    alone: atOriginOf,
    inContext(definition, rule) {
      try {
        atOriginOf(definition, rule);
      } catch (error) {
        if (!onUnmet) throw error;
        onUnmet(messageOf(error));
      }
    },
  });
  await loadEnrolment(resolved).catch((error: Error) => {
    const files = [...new Set(["auto_config", "tsagent.login"].flatMap(loaded.filesSetting))];
    throw files.length > 0
      ? new SettingError("INVALID_CONFIG", phrase`${files.join(" and ")}: ${error}`)
      : error;
  });
  if (http) {
    const { resolveHttpSettings } = await import("../http/serving/settings.js");
    namingTheFile(loaded, HTTP_OPTIONS, http, resolveHttpSettings);
  }
  if (dns) {
    const { resolveDnsSettings } = await import("../dns/settings.js");
    namingTheFile(loaded, DNS_OPTIONS, dns, (options) => resolveDnsSettings(resolved.domain, options));
  }
}

/** The core knows no files. If it refuses `options`, the one to blame is that without which the refusal goes away. */
function namingTheFile<Options extends object, Result>(
  { filesSetting }: Loaded,
  table: Record<string, Declaration>,
  options: Options,
  resolve: (options: Options) => Result,
): Result {
  try {
    return resolve(options);
  } catch (error) {
    const problem = messageOf(error);
    const goesWithout = (name: string): boolean => {
      try {
        return Boolean(resolve({ ...options, [name]: undefined }));
      } catch (other) {
        return messageOf(other) !== problem;
      }
    };
    const key = Object.keys(options)
      .filter(goesWithout)
      .map((name) => table[name]?.key)
      .find(Boolean);
    const files = key ? filesSetting(key) : [];
    if (!key || files.length === 0) throw error;
    const named = problem.startsWith(key) ? problem : `${key}: ${problem}`;
    throw new TsagentError("INVALID_CONFIG", `${files.join(" and ")}: ${named}`);
  }
}

/** The config keys, and never the values, of the settings that differ and that a reload does not apply. */
export function needingRestart(running: HostSettings, wanted: HostSettings): string[] {
  const before = running.fixedAtStart;
  const after = wanted.fixedAtStart;
  return Object.keys({ ...before, ...after }).filter((key) => !isDeepStrictEqual(before[key], after[key]));
}
