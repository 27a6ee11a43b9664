import type { SettingKey, SettingNamer } from "../runtime/setting-error.js";

const OPTION_BY_KEY: Record<SettingKey, string> = {
  node_name: "node",
  node_id: "nodeId",
  datacenter: "datacenter",
  bind_addr: "bind",
  advertise_addr: "advertise",
  encrypt: "encrypt",
  "ports.serf_lan": "port",
  "ports.http": "http.port",
  "ports.https": "http.port",
  "ports.dns": "dns.port",
};

export const asLibraryOption: SettingNamer = (key) => `\`${OPTION_BY_KEY[key]}\``;
