import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { findConsul } from "../../scripts/lib/peers.js";
import { formatEndpoint } from "../../src/runtime/address.js";
import { nameAt, newIp } from "./addresses.js";
import { Api } from "./http.js";
import type { Host } from "./network.js";
import { type ProcessOptions, runProcess, spawnProcess, type TestProcess } from "./process.js";
import { tempDir } from "./temp.js";

export const CONSUL_BIN = await findConsul();

/** The version under test, such as "1.7.3". */
export const consulVersion = () =>
  /v(\d+\.\d+\.\d+)/.exec(execFileSync(CONSUL_BIN, ["version"]).toString())![1];

export const consulIsAtLeast = (version: string) =>
  consulVersion().localeCompare(version, "en", { numeric: true }) >= 0;

/** Runs the real `consul` command. */
export const runConsul = (args: string[], options?: ProcessOptions) => runProcess(CONSUL_BIN, args, options);

export interface ConsulOptions {
  /** Another Consul than the one under test, for a feature which that one lacks. */
  program?: string;
  ip?: string;
  name?: string;
  /** Gossip addresses to join. */
  join?: string[];
  /** Consul's own configuration keys, laid over the defaults. */
  config?: Record<string, unknown>;
  /** The token that `http` and `cli` send. Default: the master token in `config`. */
  token?: string;
  /** With `false`, wait only for the HTTP port, and not for a leader and a catalog entry. */
  ready?: boolean;
  /** The test network's host to run on, in place of loopback. */
  host?: Host;
}

const MEMBER_STATUSES = ["none", "alive", "leaving", "left", "failed"];

/** A real Consul agent, server or client, on Consul's default ports and with its real gossip timers. */
export class Consul {
  readonly ip: string;
  readonly name: string;
  readonly dataDir = tempDir();
  readonly http: Api;
  /** `ip:port` for gossip. */
  readonly address: string;
  process: TestProcess;
  readonly #options: ConsulOptions;
  readonly #configFiles: string[];

  constructor(role: Record<string, unknown>, options: ConsulOptions) {
    const { config = {}, host, ip = host?.ip ?? newIp() } = options;
    const { ports, acl } = config as { ports?; acl? };
    this.#options = options;
    this.ip = ip;
    this.name = options.name ?? (config.node_name as string) ?? nameAt(role.server ? "server" : "client", ip);
    this.address = formatEndpoint({ host: ip, port: ports?.serf_lan ?? 8301 });
    this.http = new Api(
      `http://${formatEndpoint({ host: ip, port: ports?.http ?? 8500 })}`,
      options.token ?? acl?.tokens?.master ?? acl?.tokens?.initial_management,
      host?.network.relayPath,
    );
    const defaults = {
      node_name: this.name,
      node_id: randomUUID(),
      data_dir: this.dataDir,
      bind_addr: ip,
      client_addr: ip,
      retry_join: options.join ?? [],
      retry_interval: "250ms",
      disable_update_check: true,
      ...role,
    };
    // Two files, so that Consul does the merging.
    const folder = tempDir();
    this.#configFiles = [defaults, config].map((content, index) => {
      const path = join(folder, `${index}.json`);
      writeFileSync(path, JSON.stringify(content));
      return path;
    });
  }

  /** What the agent has logged since it last started. */
  get log() {
    return this.process.output;
  }

  /** Starts the agent, or starts it again on the same data directory, and waits for its HTTP port. */
  async start() {
    const args = ["agent", ...this.#configFiles.map((path) => `-config-file=${path}`)];
    this.process = spawnProcess(this.#options.program ?? CONSUL_BIN, args, { host: this.#options.host });
    await this.process.whileRunning(() => this.http.request("GET", "/v1/agent/members"));
    return this;
  }

  /** Waits for a leader, and until the leader has put this node in the catalog. */
  async ready() {
    const seesNodes = this.http.token || !(this.#options.config?.acl as { enabled? })?.enabled;
    await this.process.whileRunning(async () =>
      seesNodes
        ? (await this.checks(this.name)).serfHealth === "passing"
        : (await this.http.get("/v1/status/leader")) !== "",
    );
    return this;
  }

  /** Leaves gracefully and exits. */
  stop() {
    return this.cli(["leave"]).then(() => this.process.exited);
  }

  kill() {
    return this.process.kill();
  }

  /** Runs the real `consul` command against this agent. */
  cli(args: string[], options: ProcessOptions = {}) {
    const env = { CONSUL_HTTP_ADDR: this.http.url, CONSUL_HTTP_TOKEN: this.http.token, ...options.env };
    return runProcess(this.#options.program ?? CONSUL_BIN, args, {
      host: this.#options.host,
      ...options,
      env,
    });
  }

  /** This agent's gossip view of a member, as `agent/members` gives it. */
  async member(name: string) {
    return (await this.http.get("/v1/agent/members")).find((member) => member.Name === name);
  }

  /** "alive", "leaving", "left" or "failed", or "none" for a name that this agent does not know. */
  async memberStatus(name: string) {
    return MEMBER_STATUSES[(await this.member(name))?.Status ?? 0];
  }

  /** The catalog's `{ Node, Services }` for a node, or null. */
  node(name: string) {
    return this.http.get(`/v1/catalog/node/${encodeURIComponent(name)}`);
  }

  /** The status of each of a node's checks in the catalog, by check ID. */
  async checks(node: string): Promise<Record<string, string>> {
    const checks = await this.http.get(`/v1/health/node/${encodeURIComponent(node)}`);
    return Object.fromEntries(checks.map((check) => [check.CheckID, check.Status]));
  }

  /** The names of the nodes on which a service is passing, sorted. */
  async passing(service: string): Promise<string[]> {
    const instances = await this.http.get(`/v1/health/service/${encodeURIComponent(service)}?passing`);
    return instances.map((instance) => instance.Node.Node).sort();
  }
}

async function launch(role: Record<string, unknown>, options: ConsulOptions) {
  const consul = await new Consul(role, options).start();
  return options.ready === false ? consul : consul.ready();
}

/** One server that elects itself. */
export function startServer(options: ConsulOptions = {}) {
  const bootstrap = !options.config?.bootstrap_expect && !options.join;
  return launch({ server: true, bootstrap, performance: { raft_multiplier: 1 } }, options);
}

/** Servers that form one cluster. `options` is shared by all, or is a function of the server's index. */
export function startCluster(size = 3, options: ConsulOptions | ((index: number) => ConsulOptions) = {}) {
  const each = Array.from({ length: size }, (_, index) => {
    const own = typeof options === "function" ? options(index) : options;
    return { ip: own.host?.ip ?? newIp(), ...own };
  });
  // At the tightest Raft timing, a busy machine unseats leaders.
  const role = { server: true, bootstrap_expect: size, performance: { raft_multiplier: 2 } };
  const join = each.map(({ ip }) => formatEndpoint({ host: ip, port: 8301 }));
  return Promise.all(each.map((own) => launch(role, { join, ...own })));
}

/** Consul's own client. With nothing to join, it is not waited for beyond its HTTP port. */
export function startGoClient(options: ConsulOptions = {}) {
  return launch({ server: false }, { ready: options.join !== undefined, ...options });
}
