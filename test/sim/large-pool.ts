import { shuffle } from "../../src/runtime/random.js";
import { Invariants } from "./invariants.js";
import { World } from "./world.js";

/** Grows a pool to `size` members, then puts it through loss, crashes, leaves, pauses and a partition at once. */
export async function runLargePool(size: number, report: (line: string) => void, seed = 1) {
  const world = new World(seed);
  const { network } = world;
  const seconds = (ms: number) => `${(ms / 1000).toFixed(0)} virtual s`;
  await world.startServers(3);
  const invariants = new Invariants(world);
  const rest = async () => {
    const tookMs = await network.until(() => invariants.checkAtRest(), 900_000, 10_000);
    invariants.checkAlways();
    return seconds(tookMs);
  };

  for (let index = world.servers.length; index < size; index++) {
    await world.startAgent(`agent-${index}`, { services: [{ name: "web", port: 80 }] });
    await network.run(50);
  }
  report(`${size} members were at rest ${await rest()} after the last one started`);

  const share = Math.ceil(size / 100);
  const victims = shuffle(world.random, world.running);
  const [crashed, leaving, paused, cutOff] = [0, 1, 2, 3].map((at) =>
    victims.slice(at * share, (at + 1) * share),
  );
  for (const { name } of [...crashed, ...leaving, ...paused, ...cutOff]) invariants.trouble(name, 120_000);
  Object.assign(network, { loss: 0.02, duplication: 0.02, maxDelayMs: 20 });
  network.partition(cutOff.map(({ host }) => host.ip));
  for (const { host } of crashed) host.crash();
  for (const { agent } of leaving) void agent.leave();
  for (const { host } of paused) host.pause();
  await network.run(30_000);
  invariants.checkAlways();
  network.heal();
  for (const { host } of paused) host.resume();
  report(
    `${share} each crashed, left, paused and were cut off; at rest ${await rest()} after the faults ended`,
  );
}
