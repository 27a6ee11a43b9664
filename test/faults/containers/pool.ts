import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { Api, defer, Network, startServer } from "../../support/index.js";
import type { Container, ContainerOptions, Podman } from "./podman.js";

/** What the web server at this address says. The relay needs the port in the header even if it is 80. */
export async function page(network: Network, ip: string, port: number) {
  const api = new Api(`http://${ip}:${port}`, undefined, network.relayPath);
  const { status, text } = await api.request("GET", "/", { headers: { Host: `${ip}:${port}` } });
  if (status !== 200) throw new Error(`status ${status}`);
  return text;
}
/** An entrypoint that lists `command` as a service. */
export const listing = (service: string, ...command: string[]) => [
  "tsagent",
  "run",
  "--service",
  service,
  "--",
  ...command,
];
export const python = (...lines: string[]) => ["python3", "-c", lines.join("\n")];

/**
 * A network with a server named consul.internal, on which `start` gives each container a host. With `ports`, it is
 * on podman's own bridge at the server's host, and its address goes when it does.
 */
export async function createPool(podman: Podman, config = {}) {
  const network = await Network.create();
  const serverHost = await network.addHost();
  const server = await startServer({ host: serverHost, config });
  network.setNames({ "consul.internal": [server.ip] });
  async function start(image: string, name: string, options: ContainerOptions = {}) {
    const flags = ["--env=TSAGENT_JOIN=consul.internal", ...(options.flags ?? [])];
    return podman.run(image, name, options.ports ? serverHost : await network.addHost(), {
      ...options,
      flags,
    });
  }
  const isPassing = (container: Container, service: string) =>
    container.process.whileRunning(async () =>
      expect(await server.passing(service)).toContain(container.name),
    );
  return { network, server, start, isPassing };
}

/** Calls `request` from four loops. The result stops them, and gives what went wrong. */
export function startTraffic(request: () => Promise<unknown>) {
  const failures: string[] = [];
  let isOn = true;
  const loops = Array.from({ length: 4 }, async () => {
    for (; isOn; await sleep(25)) await request().catch((error) => failures.push(error.message));
  });
  async function stop() {
    isOn = false;
    await Promise.all(loops);
    return failures;
  }
  defer(stop);
  return stop;
}
