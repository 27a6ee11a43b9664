import type { IncomingMessage } from "node:http";
import type { AgentOptions } from "../../agent/options.js";
import type { ServerApi } from "../../load/server-stats.js";
import { readTlsFiles } from "../../rpc/tls/files.js";
import { readBody } from "../api-client.js";
import { usageError } from "../command-line.js";

const TIMEOUT_MS = 5_000;
/** Consul's answer when Prometheus's format is turned off. */
const UNSUPPORTED_FORMAT = 415;
/** For some seconds after it starts or stops leading, a server has a gauge that is NaN, and fails to write its JSON. */
const UNWRITABLE_GAUGE = "json: unsupported value: NaN";

/** The servers' HTTP APIs, reached with the run's own token, CA and certificate. */
export function serverApis(
  urls: string[],
  { acl, tls = {}, datacenter = "dc1", domain = "consul" }: AgentOptions,
): ServerApi[] {
  const token = acl?.tokens?.default;
  return urls.map((given) => {
    // The scheme is asked for, so that nobody's token goes in plaintext by default.
    const url = URL.canParse(given) ? new URL(given) : undefined;
    if ((url?.protocol !== "http:" && url?.protocol !== "https:") || url.username)
      throw usageError(
        "--server-http takes a URL such as https://10.0.0.1:8501, with its scheme and no user",
      );
    const isSecure = url.protocol === "https:";
    const { authorities = [], pair } = isSecure ? readTlsFiles(tls) : {};
    // Under the cluster's own CA, a server is known by the name that it has on its RPC port.
    const trust = authorities.length > 0 && {
      ca: authorities,
      servername: `server.${datacenter}.${domain.replace(/\.$/, "")}`,
    };
    const options = { ...pair, ...trust, headers: token ? { "X-Consul-Token": token } : {} };
    const { get } = isSecure ? process.getBuiltinModule("node:https") : process.getBuiltinModule("node:http");
    return {
      address: url.origin,
      async get(path) {
        const signal = AbortSignal.timeout(TIMEOUT_MS);
        const response = await new Promise<IncomingMessage>((resolve, reject) => {
          get(new URL(path, url), { ...options, signal }, resolve).on("error", reject);
        });
        const body = await readBody(response);
        if (response.statusCode === UNSUPPORTED_FORMAT) return undefined;
        if (response.statusCode === 200) return body;
        if (body.startsWith(UNWRITABLE_GAUGE)) return undefined;
        const fix =
          response.statusCode === 403 ? '. The token needs agent_prefix "" { policy = "read" }' : "";
        throw new Error(`it answered ${response.statusCode}${fix}`);
      },
    };
  });
}
