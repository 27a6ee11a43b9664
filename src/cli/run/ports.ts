// Whether the command accepts work on a service's port.
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { networkInterfaces } from "node:os";
import type { Agent } from "../../agent/agent.js";
import { lookupUntil } from "../../runtime/resolver.js";
import { descriptorsOf, familyOf, unlessUnreadable } from "./processes.js";

const CONNECT_TIMEOUT_MS = 1_000;
/** The states in /proc/net of a TCP socket that listens, and of a UDP socket that is bound and not connected. */
const SERVING_STATE = { tcp: "0A", tcp6: "0A", udp: "07", udp6: "07" };
/** Linux gives clients the ports from here up. */
const FIRST_EPHEMERAL_PORT = 32768;
/** 127.0.0.1 and ::1, as /proc/net writes them. No port mapping leads there. */
const LOOPBACK = /^(0100007F|0{24}01000000|0{16}FFFF00000100007F)$/;

interface Listener {
  port: number;
  /** As a descriptor's link names it. */
  socket: string;
  mayBeMapped: boolean;
}

/** One look at the listening sockets of our network namespace. */
export class Ports {
  readonly #agent: Agent;
  readonly #commandPid: number;
  readonly #listeners = listeners();
  #commandListens: boolean | undefined;

  constructor(agent: Agent, commandPid: number) {
    this.#agent = agent;
    this.#commandPid = commandPid;
  }

  async accepts(address: string | undefined, port: number): Promise<boolean> {
    if (this.#listeners.some((listener) => listener.port === port)) return true;
    const host = address || this.#agent.identity.host;
    // We cannot know which inside port an outside one leads to, and Docker's proxy accepts before the command does.
    if (this.#isBehindMapping(host)) return (this.#commandListens ??= this.#hasListener());
    // For a redirect by the firewall, and for systems with no /proc.
    return connects(host, port);
  }

  #isBehindMapping(host: string): boolean {
    const { settings, identity } = this.#agent;
    const { bind = "0.0.0.0", port: boundPort = 8301 } = settings;
    if (boundPort !== 0 && boundPort !== identity.port) return true;
    if (!["0.0.0.0", "::", "[::]", identity.host].includes(bind)) return true;
    const ownAddresses = Object.values(unlessUnreadable(networkInterfaces) ?? {}).flat();
    return !/^(127\.[\d.]+|localhost)$/.test(host) && !ownAddresses.some((own) => own?.address === host);
  }

  #hasListener(): boolean {
    const socketsOf = (pid: number | "self"): string[] | undefined => {
      const descriptors = descriptorsOf(pid);
      return descriptors && [...descriptors.values()];
    };
    const held = familyOf(this.#commandPid).map(socketsOf);
    const candidates = this.#listeners.filter(({ mayBeMapped }) => mayBeMapped);
    if (held.length > 0 && !held.includes(undefined))
      return candidates.some(({ socket }) => held.some((sockets) => sockets!.includes(socket)));
    // A command that has changed its user hides its descriptors. In a container, what is not ours is the command's.
    const ours = socketsOf("self") ?? [];
    return candidates.some(({ socket }) => !ours.includes(socket));
  }
}

function listeners(): Listener[] {
  return Object.entries(SERVING_STATE).flatMap(([table, servingState]) => {
    const text = unlessUnreadable(() => readFileSync(`/proc/net/${table}`, "latin1")) ?? "";
    const rows = text.split("\n").filter((row) => row.includes(` ${servingState} `));
    return rows.map((row) => {
      const columns = row.trim().split(/\s+/);
      const [address, hexPort] = columns[1]!.split(":");
      const port = parseInt(hexPort!, 16);
      const isUdpClient = table.startsWith("udp") && port >= FIRST_EPHEMERAL_PORT;
      return {
        port,
        socket: `socket:[${columns[9]}]`,
        mayBeMapped: !isUdpClient && !LOOPBACK.test(address!),
      };
    });
  });
}

function connects(host: string, port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect({ host, port, timeout: CONNECT_TIMEOUT_MS, lookup: lookupUntil() });
    const settle = (isAccepted: boolean): void => {
      socket.destroy();
      resolve(isAccepted);
    };
    socket.on("connect", () => settle(true));
    socket.on("timeout", () => settle(false));
    socket.on("error", () => settle(false));
  });
}
