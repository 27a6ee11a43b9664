import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { run } from "../../scripts/lib/child.js";
import { deleteNamespaceAtExit } from "../../scripts/lib/janitor.js";
import { spawnProcess } from "./process.js";
import { tempDir } from "./temp.js";

const PREFIXES = { private: "10.200.0.", public: "198.51.100.", ipv6: "fd00:200::" };

const runIp = (namespace: string, commands: string[]) =>
  run("ip", ["-netns", namespace, "-batch", "-"], { input: commands.join("\n") + "\n" });

async function createNamespace() {
  if (process.getuid?.() !== 0) throw new Error("network namespaces need root, iproute2 and nftables");
  const name = `tsagent-${randomBytes(4).toString("hex")}`;
  deleteNamespaceAtExit(name);
  await run("ip", ["netns", "add", name]);
  await runIp(name, ["link set lo up"]);
  return name;
}

/** A machine on a test network. Hand it to `startServer`, `startTsagent` or `spawnProcess` as `host`. */
export class Host {
  constructor(
    readonly network: Network,
    readonly namespace: string,
    readonly ip: string,
  ) {}

  /** The command line that runs a program here, with the network's own names and no outside resolver. */
  commandFor(command: string, args: string[]) {
    const script = `mount --bind "$0/hosts" /etc/hosts && mount --bind "$0/resolv.conf" /etc/resolv.conf && exec "$@"`;
    return ["netns", "exec", this.namespace, "sh", "-c", script, this.network.folder, command, ...args];
  }

  /** Runs `ip` commands here. */
  configure(...commands: string[]) {
    return runIp(this.namespace, commands);
  }

  /** Replaces this host's nftables rules. Loopback and the test's own HTTP calls are never filtered. */
  async filter({ incoming = [] as string[], outgoing = [] as string[] }) {
    const family = this.ip.includes(":") ? "ip6" : "ip";
    const { hubIp } = this.network;
    const input = `
      flush ruleset
      table inet faults {
        chain incoming {
          type filter hook prerouting priority raw
          iif lo accept
          ${family} saddr ${hubIp} accept
          ${incoming.join("\n")}
        }
        chain outgoing {
          type filter hook output priority raw
          oif lo accept
          ${family} daddr ${hubIp} accept
          ${outgoing.join("\n")}
        }
      }`;
    await run("ip", ["netns", "exec", this.namespace, "nft", "-f", "-"], { input });
  }

  heal() {
    return this.filter({});
  }

  /** How many packets have met this host's `counter` rules since they were set. */
  async countedPackets() {
    const rules = await run("ip", ["netns", "exec", this.namespace, "nft", "list", "ruleset"]);
    return [...rules.matchAll(/counter packets (\d+)/g)].reduce((sum, match) => sum + Number(match[1]), 0);
  }
}

/**
 * Hosts in network namespaces around a bridge, which is in a namespace too. No link or route leads to the
 * machine's own network, so nothing can leak out of a test. HTTP gets in through a Unix socket.
 */
export class Network {
  readonly folder = tempDir();
  readonly relayPath = join(this.folder, "relay.sock");
  readonly hubIp: string;
  readonly #prefix: string;
  readonly #maskAndFlags: string;
  #hub: string;
  #lastHost = 0;

  static async create(kind: keyof typeof PREFIXES = "private") {
    const network = new Network(kind);
    await network.#start();
    return network;
  }

  private constructor(kind: keyof typeof PREFIXES) {
    this.#prefix = PREFIXES[kind];
    this.#maskAndFlags = kind === "ipv6" ? "64 nodad" : "24";
    this.hubIp = `${this.#prefix}254`;
    this.setNames({});
    writeFileSync(join(this.folder, "resolv.conf"), "nameserver 127.0.0.1\n");
  }

  async #start() {
    this.#hub = await createNamespace();
    await runIp(this.#hub, [
      "link add hub address 02:00:00:00:00:fe type bridge mcast_snooping 0",
      `address add dev hub ${this.hubIp}/${this.#maskAndFlags}`,
      "link set hub up",
    ]);
    const host = new Host(this, this.#hub, this.hubIp);
    const relay = join(import.meta.dirname, "http-relay.cjs");
    await spawnProcess(process.execPath, [relay, this.relayPath], { host }).waitForOutput("listening");
  }

  async addHost() {
    const number = ++this.#lastHost;
    const host = new Host(this, await createNamespace(), `${this.#prefix}${number}`);
    await runIp(this.#hub, [
      `link add port${number} type veth peer name eth0 netns ${host.namespace}`,
      `link set port${number} master hub up`,
    ]);
    await host.configure(`address add dev eth0 ${host.ip}/${this.#maskAndFlags}`, "link set eth0 up");
    return host;
  }

  addHosts(count: number) {
    return Promise.all(Array.from({ length: count }, () => this.addHost()));
  }

  /** Replaces the names that resolve on this network's hosts. */
  setNames(names: Record<string, string[]>) {
    const lines = Object.entries({ localhost: ["127.0.0.1"], ...names }).flatMap(([name, ips]) =>
      ips.map((ip) => `${ip} ${name}\n`),
    );
    writeFileSync(join(this.folder, "hosts"), lines.join(""));
  }
}
