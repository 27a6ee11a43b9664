import type { Watch } from "../config/watches.js";

/** One thing that the agent will watch. */
export interface Read {
  /** The kind of ACL rule that it takes. */
  rule: "service" | "service_prefix" | "node_prefix" | "key" | "key_prefix" | "event" | "event_prefix";
  name: string;
  /** What reads it, such as `--wait-for`. */
  reader: string;
  /** Undefined is the default token. */
  token?: string;
}

export interface Reads {
  known: Read[];
  /** The places that work out a name only as they run. */
  untold: string[];
}

export function readsOfWatches(watches: Watch[]): Read[] {
  return watches.flatMap(({ type, service, key, prefix, name, token }): Read[] => {
    const read = (rule: Read["rule"], name = ""): Read[] => [
      { rule, name, reader: `the ${type} watch`, token: token || undefined },
    ];
    if (service) return read("service", service);
    if (type === "key") return read("key", key?.replace(/^\//, ""));
    if (type === "keyprefix") return read("key_prefix", prefix?.replace(/^\//, ""));
    if (type === "event") return name ? read("event", name) : read("event_prefix");
    return read(type === "nodes" ? "node_prefix" : "service_prefix");
  });
}
