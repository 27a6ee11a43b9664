// What only the command line has: the process around the agent, and further keys for some of the agent's options.
import { type Declaration, flag } from "../options/declaration.js";
import type { ConfigType } from "./value-types.js";

// prettier-ignore
export const HOST_OPTIONS = {
  // Each of these adds to one of the agent's options, or overrides it.
  serfLan: { type: "ip", key: "serf_lan", library: false, reloads: false,
    flag: flag("consul", "serf-lan-bind <ip>", "where gossip listens, in place of --bind") },
  startJoin: { type: "peers", key: "start_join", library: false, reloads: false,
    flag: flag("consul", "join <address>...", "the same as --retry-join") },
  lanIpv4: { type: "ip", key: "advertise_addr_ipv4", library: false, reloads: false, flag: false },
  lanIpv6: { type: "ip", key: "advertise_addr_ipv6", library: false, reloads: false, flag: false },
  wanIpv4: { type: "ip", key: "advertise_addr_wan_ipv4", library: false, reloads: false, flag: false },
  wanIpv6: { type: "ip", key: "advertise_addr_wan_ipv6", library: false, reloads: false, flag: false },
  encryptKeys: { type: "keyList", key: "tsagent.encrypt_keys", library: false, reloads: false, flag: false },
  autoEncrypt: { type: "boolean", key: "auto_encrypt.tls", library: false, reloads: false, flag: false },
  remoteScripts: { type: "boolean", key: "enable_script_checks", library: false, reloads: false,
    flag: flag("consul", "enable-script-checks", "allow script checks, also from the HTTP API") },

  clientIps: { type: "ipList", key: "client_addr", library: false, reloads: false,
    flag: flag("agent", "client <ip>", "where HTTP and DNS listen (default: 127.0.0.1)") },
  httpAddresses: { type: "ipsOrSockets", key: "addresses.http", library: false, reloads: false, flag: false },
  httpsAddresses: { type: "ipsOrSockets", key: "addresses.https", library: false, reloads: false,
    flag: false },
  dnsIps: { type: "ipList", key: "addresses.dns", library: false, reloads: false, flag: false },
  httpPort: { type: "listenPort", key: "ports.http", library: false, reloads: false,
    flag: flag("agent", "http-port <port>", "the HTTP API's port; -1 is off (default: 8500)") },
  httpsPort: { type: "listenPort", key: "ports.https", library: false, reloads: false,
    flag: flag("agent", "https-port <port>", "serve the API over HTTPS on this port") },
  dnsPort: { type: "listenPort", key: "ports.dns", library: false, reloads: false,
    flag: flag("agent", "dns-port <port>", "serve DNS on this port, usually 8600") },
  socketMode: { type: "fileMode", key: "unix_sockets.mode", library: false, reloads: false, flag: false },
  socketUser: { type: "userId", key: "unix_sockets.user", library: false, reloads: false, flag: false },
  socketGroup: { type: "groupId", key: "unix_sockets.group", library: false, reloads: false, flag: false },

  logLevel: { type: "logLevel", key: "log_level", library: false, reloads: true,
    flag: flag("agent", "log-level <level>", "debug, info, warn or error (default: info)") },
  logJson: { type: "boolean", key: "log_json", library: false, reloads: false,
    flag: flag("agent", "log-json", "log one JSON object a line") },
  logFile: { type: "path", key: "log_file", library: false, reloads: false,
    flag: flag("consul", "log-file <path>", "also log to files named after this") },
  logRotateBytes: { type: "count", key: "log_rotate_bytes", library: false, reloads: false,
    flag: flag("consul", "log-rotate-bytes <bytes>", "start a new log file at this size") },
  logRotateMs: { type: "duration", key: "log_rotate_duration", library: false, reloads: false,
    flag: flag("consul", "log-rotate-duration <duration>", "or at this age (default: 24h)") },
  logMaxFiles: { type: "filesToKeep", key: "log_rotate_max_files", library: false, reloads: false,
    flag: flag("consul", "log-rotate-max-files <count>", "old log files to keep (default: all)") },

  pidFile: { type: "path", key: "pid_file", library: false, reloads: false,
    flag: flag("agent", "pid-file <path>", "write our process ID here") },
  watches: { type: "watches", key: "watches", library: false, reloads: true, flag: false },
  leaveOnTerminate: { type: "boolean", key: "leave_on_terminate", library: false, reloads: true,
    flag: false },
  skipLeaveOnInterrupt: { type: "boolean", key: "skip_leave_on_interrupt", library: false, reloads: true,
    flag: false },
  autoReload: { type: "boolean", key: "auto_reload_config", library: false, reloads: false,
    flag: flag("consul", "auto-reload-config", "reload when a config file changes") },
} as const satisfies Record<string, Declaration<ConfigType>>;
