import { isIP } from "node:net";
import { Jwt } from "../../acl/jwt.js";
import { isJoinString } from "../../cloud/join-string.js";
import { AddressLookup } from "../../cloud/lookup.js";
import type { AnonymousRoute, NamedEndpoint } from "../../rpc/tls/anonymous-call.js";
import { type Grant, requestConfiguration } from "../../rpc/tls/initial-configuration.js";
import { formatEndpoint, parseHostPort } from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { errnoOf, messageOf, TsagentError } from "../../runtime/errors.js";
import { shuffle } from "../../runtime/random.js";
import { resolveHost } from "../../runtime/resolver.js";
import { parseJoinAddress } from "../membership/options.js";
import type { AgentSettings } from "../settings.js";

const DEFAULT_RPC_PORT = 8300;
/** More than any Raft cluster should have. It bounds what a DNS answer can make us dial in one attempt. */
const MAX_SERVERS = 16;

/** Presents the JWT of `auto_config` to the servers. */
export class Introduction {
  readonly jwt: Jwt;
  readonly #context: Context;
  readonly #settings: AgentSettings;
  /** `server_addresses`, or else the addresses to join. */
  readonly #entries: string[];
  readonly #lookups = new Map<string, AddressLookup>();

  constructor(context: Context, settings: AgentSettings) {
    const { introToken: value, introTokenFile: file } = settings.autoConfig!;
    this.jwt = new Jwt(context.clock, { value, file }, context.nameSetting("auto_config.intro_token_file"));
    this.#context = context;
    this.#settings = settings;
    const { serverAddresses = [], serverPort: port = DEFAULT_RPC_PORT } = settings.autoConfig!;
    this.#entries = serverAddresses.length > 0 ? serverAddresses : (settings.join ?? []);
    for (const entry of this.#entries.filter(isJoinString))
      this.#lookups.set(entry, new AddressLookup(entry, { port, awsSource: settings.awsSource }));
  }

  /** `known` are the servers that gossip has found, which are asked first. */
  request(route: AnonymousRoute, known: readonly NamedEndpoint[] = []): Promise<Grant> {
    const { clock, random } = this.#context;
    return this.jwt.present(async (jwt) => {
      const lookups = await Promise.allSettled(this.#entries.map((each) => this.#find(each, route.signal)));
      const found = lookups.flatMap((lookup) => (lookup.status === "fulfilled" ? lookup.value : []));
      const unique = new Map(
        [...shuffle(random, [...known]), ...shuffle(random, found)].map((each) => [
          formatEndpoint(each),
          each,
        ]),
      );
      if (unique.size === 0) throw (lookups[0] as PromiseRejectedResult).reason;
      const servers = [...unique.values()].slice(0, MAX_SERVERS);
      return requestConfiguration(clock, servers, { ...route, jwt, names: this.#settings.autoConfig! });
    });
  }

  /** Where to join for as long as the agent runs. A name leads to the servers after those of the grant are gone. */
  joinAddresses({ servers: [first] }: Grant): string[] {
    const { join = [] } = this.#settings;
    if (join.length > 0) return join;
    const { port } = parseJoinAddress(first ?? "localhost");
    return this.#entries.map((entry) =>
      isJoinString(entry) ? entry : formatEndpoint({ host: parseHostPort(entry).host, port }),
    );
  }

  async #find(entry: string, signal: AbortSignal | undefined): Promise<NamedEndpoint[]> {
    const { serverAddresses = [], serverPort = DEFAULT_RPC_PORT } = this.#settings.autoConfig!;
    // The port of an address to join is for gossip.
    const atRpcPort = ({ host, port }: { host: string; port?: number }): NamedEndpoint => ({
      name: host,
      host,
      port: (serverAddresses.length > 0 && port) || serverPort,
    });
    const lookup = this.#lookups.get(entry);
    if (!lookup) return resolve(atRpcPort(parseHostPort(entry)), signal);
    const abort = (): void => lookup.abort();
    signal?.addEventListener("abort", abort);
    const found = lookup.find(this.#context.clock);
    return (await found.finally(() => signal?.removeEventListener("abort", abort))).map(atRpcPort);
  }
}

async function resolve(server: NamedEndpoint, signal: AbortSignal | undefined): Promise<NamedEndpoint[]> {
  if (isIP(server.host)) return [server];
  try {
    return (await resolveHost(server.host, signal)).map((host) => ({ ...server, host }));
  } catch (error) {
    const why = errnoOf(error) ?? messageOf(error);
    throw new TsagentError("CONNECTION_FAILED", `cannot resolve ${JSON.stringify(server.host)}: ${why}`);
  }
}

/** Whether a stored grant is this node's. A data directory may have been copied into an image. */
export function isGrantFor(grant: Grant | undefined, { node, datacenter }: AgentSettings): grant is Grant {
  return grant?.node === node && grant.datacenter === datacenter;
}

/** The keys that we hold stay, unless the servers have just named a primary that is not among them. */
export function keysWith(
  grant: Grant,
  isFresh: boolean,
  held: string[],
  configured: string[] = [],
): string[] {
  const areGood = isFresh ? held.includes(grant.keys[0]!) : held.length > 0;
  return areGood ? held : [...new Set([...grant.keys, ...configured])];
}
