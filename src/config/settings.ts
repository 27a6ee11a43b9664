// From the merged keys to the options of the agent and of each front end.
import type { AgentOptions } from "../agent/options.js";
import { isJoinString } from "../cloud/join-string.js";
import type { DnsOptions, DnsSettings } from "../dns/options.js";
import type { HttpListener, HttpOptions, MonitorLevel } from "../http/options.js";
import { defined, mergeSettings, nest, valueAt } from "../input/document.js";
import { withFileSecrets } from "../input/secrets.js";
import { AGENT_OPTIONS } from "../options/agent.js";
import type { Declaration } from "../options/declaration.js";
import { DNS_OPTIONS, HTTP_OPTIONS } from "../options/listeners.js";
import { formatEndpoint, parseHostPort } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";
import { HOST_OPTIONS } from "./host-options.js";
import { type Config, defaultsKey } from "./keys.js";
import { CONFIG_TYPES, type ConfigType, type ValueOf } from "./value-types.js";
import type { Watch } from "./watches.js";

export interface LogFileSettings {
  path: string;
  rotateBytes?: number;
  rotateMs?: number;
  /** Old files to keep: 0 is all, and -1 none. */
  maxFiles?: number;
}

export interface LogSettings {
  level: MonitorLevel;
  json: boolean;
  file?: LogFileSettings;
}

export interface HostSettings {
  agent: AgentOptions;
  /** Absent when nothing is to listen. */
  http?: HttpOptions;
  dns?: DnsOptions;
  watches: Watch[];
  log: LogSettings;
  pidFile?: string;
  socketOwner?: { uid: number; gid: number };
  /** Whether each signal leaves the pool. If not, the node is left to be found failed. */
  leaveOn: { SIGTERM: boolean; SIGINT: boolean };
  autoReload: boolean;
  /** By config key, the values that a reload does not apply. Some are secrets. */
  fixedAtStart: Record<string, unknown>;
}

type HostValues = { [Name in keyof typeof HOST_OPTIONS]?: ValueOf<(typeof HOST_OPTIONS)[Name]["type"]> };

const DEFAULT_CLIENT = "127.0.0.1";

/** Gives tables of options their values from the merged keys. */
class Values {
  readonly fixedAtStart: HostSettings["fixedAtStart"] = {};

  constructor(private readonly config: Config) {}

  /** The table's own type has made sure that its rows fit `Options`. */
  async of<Options>(table: Record<string, Declaration<ConfigType>>): Promise<Options> {
    let options = {};
    for (const [path, { key, type, reloads }] of Object.entries(table)) {
      if (!key) continue;
      const given = valueAt(this.config, key) ?? valueAt(this.config, defaultsKey(key));
      const value = given === undefined ? undefined : await CONFIG_TYPES[type].finish(given as never);
      if (value === undefined) continue;
      options = mergeSettings(options, nest(path, value));
      if (!reloads) this.fixedAtStart[key] = value;
    }
    return options as Options;
  }
}

/** `asConsul` keeps Consul's defaults where ours differ, for a command line that was written for it. */
export async function toSettings(
  config: Config,
  asConsul: boolean,
  ignored: Set<string>,
): Promise<HostSettings> {
  const values = new Values(config);
  const host = await values.of<HostValues>(HOST_OPTIONS);
  const { httpPort = 8500, httpsPort = -1, dnsPort = asConsul ? 8600 : -1 } = host;
  const { clientIps = [DEFAULT_CLIENT], socketUser: uid = -1, socketGroup: gid = -1 } = host;
  // To Consul, port 0 is off. To us it is any free port.
  const isOn = (port: number): boolean => port > 0 || (port === 0 && !asConsul);

  const listenersOn = (port: number, addresses: HostValues["httpAddresses"]): HttpListener[] => {
    if (!isOn(port)) return [];
    const places = addresses?.length ? addresses : clientIps.map((ip) => ({ host: ip }));
    return places.map((place) =>
      "path" in place ? defined({ ...place, mode: host.socketMode }) : { ...place, port },
    );
  };
  const agent = agentOptions(await values.of(AGENT_OPTIONS), host, asConsul);
  const { tls, ...http } = await values.of<HttpOptions>(HTTP_OPTIONS);
  let secure = listenersOn(httpsPort, host.httpsAddresses).map((listener) => ({ ...listener, secure: true }));
  if (secure.length > 0 && !(tls?.certFile && tls.keyFile) && !agent.tls?.autoEncrypt && !agent.autoConfig) {
    if (!asConsul)
      throw new TsagentError(
        "INVALID_CONFIG",
        "ports.https is on, and needs cert_file and key_file, or auto_encrypt",
      );
    // Consul starts all the same, and fails every handshake.
    ignored.add("ports.https (there is no certificate)");
    secure = [];
  }
  const listeners = [...listenersOn(httpPort, host.httpAddresses), ...secure];
  const dnsIps = host.dnsIps?.length ? host.dnsIps : clientIps;
  const listen = isOn(dnsPort) ? dnsIps.map((ip) => ({ host: ip, port: dnsPort })) : [];

  return {
    agent,
    http: listeners.length > 0 ? { ...http, listeners, ...(secure.length > 0 && { tls }) } : undefined,
    dns: listen.length > 0 ? { ...(await values.of<DnsSettings>(DNS_OPTIONS)), listen } : undefined,
    watches: host.watches ?? [],
    log: logSettings(host),
    pidFile: host.pidFile,
    socketOwner: uid >= 0 || gid >= 0 ? { uid, gid } : undefined,
    leaveOn: { SIGTERM: host.leaveOnTerminate ?? true, SIGINT: !host.skipLeaveOnInterrupt },
    autoReload: host.autoReload ?? false,
    fixedAtStart: values.fixedAtStart,
  };
}

/** Adds the keys that give one of the agent's options a second way. */
function agentOptions(declared: AgentOptions, host: HostValues, asConsul: boolean): AgentOptions {
  const agent = withFileSecrets(declared);
  // Consul expects a peer whose port is not given on the port that it uses itself.
  const peerPort = asConsul ? agent.port : undefined;
  const join = [...(host.startJoin ?? []), ...(agent.join ?? [])].map((address) =>
    isJoinString(address) ? address : withPort(address, peerPort),
  );
  const keys = [...(agent.encrypt ?? []), ...(host.encryptKeys ?? [])].filter(Boolean);
  const byFamily = {
    lan_ipv4: host.lanIpv4,
    lan_ipv6: host.lanIpv6,
    wan_ipv4: host.wanIpv4,
    wan_ipv6: host.wanIpv6,
  };
  const tls = defined({
    ...agent.tls,
    autoEncrypt: host.autoEncrypt ? { ...agent.tls?.autoEncrypt } : undefined,
  });
  return defined({
    ...agent,
    bind: host.serfLan ?? agent.bind,
    join: [...new Set(join)],
    lookupPort: (join.some(isJoinString) && peerPort) || undefined,
    taggedAddresses: { ...agent.taggedAddresses, ...(defined(byFamily) as Record<string, string>) },
    encrypt: keys.length > 0 ? [...new Set(keys)] : undefined,
    tls: Object.keys(tls).length > 0 ? tls : undefined,
    autoConfig: host.autoConfig ? autoConfigOptions(agent) : undefined,
    scriptChecks: host.remoteScripts ? "all" : agent.scriptChecks,
  });
}

/** As in Consul, the variable wins over the config files. */
function autoConfigOptions({ autoConfig }: AgentOptions): AgentOptions["autoConfig"] {
  return defined({
    ...autoConfig,
    introToken: process.env.CONSUL_INTRO_TOKEN?.trim() || autoConfig?.introToken,
  });
}

function withPort(address: string, defaultPort: number | undefined): string {
  const { host, port } = parseHostPort(address);
  return port === undefined && defaultPort ? formatEndpoint({ host, port: defaultPort }) : address;
}

function logSettings(host: HostValues): LogSettings {
  const { logFile: path, logRotateBytes: rotateBytes, logRotateMs: rotateMs, logMaxFiles: maxFiles } = host;
  return {
    level: host.logLevel ?? "info",
    json: host.logJson ?? false,
    file: path ? { path, rotateBytes, rotateMs, maxFiles } : undefined,
  };
}
