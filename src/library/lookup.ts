import type { LookupAddress } from "node:dns";
import { ipFamily } from "../runtime/address.js";
import { messageOf } from "../runtime/errors.js";
import { shuffle } from "../runtime/random.js";
import { namedPort, parseServiceName, type ServiceName } from "./service-name.js";
import type { Agent, Lookup } from "./types/agent.js";

const system = (): typeof import("node:dns") => process.getBuiltinModule("node:dns");

/** Resolves a service's name as Consul's DNS would: in random order, warnings included. */
export function createLookup(discover: Agent["discover"], domain: string): Lookup {
  async function addressesOf(
    hostname: string,
    { service, scope, portName }: ServiceName,
    family: number,
  ): Promise<LookupAddress[]> {
    const failure = (code: string, reason: string, cause?: unknown): Error =>
      Object.assign(new Error(`cannot resolve ${hostname}: ${reason}`, { cause }), { code, hostname });
    const instances = await discover(service, {
      ...scope,
      worstStatus: "warning",
    }).catch((error: unknown) => Promise.reject(failure("EAI_AGAIN", messageOf(error), error)));
    const serving = portName ? instances.filter((instance) => namedPort(instance, portName)) : instances;
    const hosts = new Set(serving.map(({ address }) => address));
    const ips = (await Promise.all([...hosts].map(ipsOf))).flat();
    const addresses = ips
      .map((address) => ({ address, family: ipFamily(address) }))
      .filter((each) => family === 0 || each.family === family);
    if (addresses.length > 0) return shuffle(Math.random, addresses);
    throw failure("ENOTFOUND", `no healthy instance has an ${family === 0 ? "" : `IPv${family} `}address`);
  }

  const lookup: Lookup = (hostname, options, callback) => {
    const name = parseServiceName(hostname, domain);
    if (!name) return system().lookup(hostname, options, callback);
    const family = Number(String(options.family ?? 0).replace("IPv", ""));
    // On a tick of its own, so that a throw in the callback is no rejection of ours.
    addressesOf(hostname, name, family).then(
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
async function ipsOf(address: string): Promise<string[]> {
  if (ipFamily(address)) return [address];
  const { resolveHost } = await import("./resolver.lazy.js");
  return resolveHost(address).catch(() => []);
}
