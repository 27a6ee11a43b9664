import type { LookupAddress } from "node:dns";
import { isIP } from "node:net";
import { messageOf } from "../runtime/errors.js";
import { shuffle } from "../runtime/random.js";
import type { Agent, Lookup } from "./types/agent.js";

const SERVICE_NAME = /^(?:(?<tag>.+)\.)?(?<service>[^.]+)\.service(?:\.(?<datacenter>[^.]+))?$/;

const system = (): typeof import("node:dns") => process.getBuiltinModule("node:dns");

/** Resolves `[tag.]name.service[.datacenter].<domain>` as Consul's DNS would: in random order, warnings included. */
export function createLookup(discover: Agent["discover"], domain: string): Lookup {
  const suffix = `.${domain.toLowerCase().replace(/^\.|\.$/g, "")}`;

  async function addressesOf(
    hostname: string,
    parts: Record<string, string>,
    family: number,
  ): Promise<LookupAddress[]> {
    const { tag, service, datacenter } = parts;
    const failure = (code: string, reason: string, cause?: unknown): Error =>
      Object.assign(new Error(`cannot resolve ${hostname}: ${reason}`, { cause }), { code, hostname });
    const instances = await discover(service!, {
      tags: tag ? [tag] : undefined,
      datacenter,
      worstStatus: "warning",
    }).catch((error: unknown) => Promise.reject(failure("EAI_AGAIN", messageOf(error), error)));
    const resolved = await Promise.all(
      [...new Set(instances.map(({ address }) => address))].map(resolveHost),
    );
    const addresses = resolved.flat().filter((each) => family === 0 || each.family === family);
    if (addresses.length > 0) return shuffle(Math.random, addresses);
    throw failure("ENOTFOUND", `no healthy instance has an ${family === 0 ? "" : `IPv${family} `}address`);
  }

  const lookup: Lookup = (hostname, options, callback) => {
    const name = hostname.toLowerCase().replace(/\.$/, "");
    const parts = name.endsWith(suffix)
      ? SERVICE_NAME.exec(name.slice(0, -suffix.length))?.groups
      : undefined;
    if (!parts) return system().lookup(hostname, options, callback);
    const family = Number(String(options.family ?? 0).replace("IPv", ""));
    // On a tick of its own, so that a throw in the callback is no rejection of ours.
    addressesOf(hostname, parts, family).then(
      (all) => process.nextTick(callback, null, ...(options.all ? [all] : [all[0]!.address, all[0]!.family])),
      (error: unknown) => process.nextTick(callback, error),
    );
  };
  // Some clients, and `promisify`, use the short forms of `dns.lookup`: no options, or a bare family.
  return (
    hostname,
    options: Parameters<Lookup>[1] | Parameters<Lookup>[2] | number | undefined,
    callback,
  ) => {
    if (typeof options === "function") return lookup(hostname, {}, options);
    return lookup(hostname, typeof options === "number" ? { family: options } : (options ?? {}), callback);
  };
}

/** A service may give a host name as its address. One that does not resolve leaves the other instances. */
async function resolveHost(address: string): Promise<LookupAddress[]> {
  const family = isIP(address);
  return family
    ? [{ address, family }]
    : system()
        .promises.lookup(address, { all: true })
        .catch(() => []);
}
