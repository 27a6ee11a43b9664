// Runs in a network namespace of its own, where nftables can count what each client sends. Prints its samples.
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../../scripts/lib/child.js";
import { Agent } from "../../src/agent/agent.js";
import { nameAt, newIp, startServers, until } from "../lib/peers.js";
import { cpuMs } from "../lib/usage.js";
import { Results, type Row, type Side } from "./results.js";
import { seenPassing, Subject } from "./subject.js";

const MEMBERS = 50;
const OF_EACH_SIDE = 10;
const SETTLE_MS = 20_000;
/** A whole number of push/pull intervals, which are a minute at this size. */
const WINDOW_S = 180;
/** Each client runs under a group ID of its own, which marks its sockets. */
const FIRST_GROUP = 40_000;

await run("ip", ["link", "set", "lo", "up"]);
const server = (await startServers(1))[0]!;
const service = { name: "pool", port: 80 };
const subjects = new Results(process.argv.slice(2)).turns(OF_EACH_SIDE).map((side, at) => {
  const wrapper = ["setpriv", `--regid=${FIRST_GROUP + at}`, "--clear-groups"];
  return new Subject(side, server, { services: [service] }, wrapper);
});
const fillers: Agent[] = [];
while (1 + subjects.length + fillers.length < MEMBERS) {
  const bind = newIp();
  fillers.push(await Agent.start({ node: nameAt(bind), bind, join: [server.ip], services: [service] }));
}
await seenPassing(server, service.name, MEMBERS - 1);
// One that missed a join in the rush hears of it from a push/pull, and then passes it on: that is not idling.
const knowsAll = async ({ ip }: { ip: string }): Promise<boolean> =>
  ((await (await fetch(`http://${ip}:8500/v1/agent/members`)).json()) as unknown[]).length === MEMBERS;
for (const member of [server, ...subjects])
  await until("it knows the pool", () => knowsAll(member), 500, 300_000);
const allKnown = (): boolean => fillers.every((agent) => agent.membership.size === MEMBERS);
await until("the others know the pool", allKnown, 500, 300_000);
await sleep(SETTLE_MS);

const rules = subjects.flatMap((_, at) =>
  ["th sport 8301", "th sport != 8301 th dport 8301"].map(
    (match) => `meta skgid ${FIRST_GROUP + at} meta l4proto { tcp, udp } ${match} counter`,
  ),
);
const chain = ["type filter hook output priority 0;", ...rules].join("\n");
await run("nft", ["-f", "-"], { input: `table ip bench {\nchain sent {\n${chain}\n}\n}\n` });
const cpuBefore = subjects.map(({ child }) => cpuMs(child.pid));
await sleep(WINDOW_S * 1_000);

const counted = [...(await run("nft", ["list", "table", "ip", "bench"])).matchAll(/bytes (\d+)/g)].map(
  ([, bytes]) => Number(bytes),
);
const samples = subjects.flatMap(({ side, child }, at): [Row, Side, number][] => [
  ["poolCpu", side, (cpuMs(child.pid) - cpuBefore[at]!) / WINDOW_S],
  ["poolBytes", side, (counted[2 * at]! + counted[2 * at + 1]!) / WINDOW_S],
]);
console.log(JSON.stringify(samples));
await Promise.all([server, ...subjects].map(({ child }) => child.kill()));
await Promise.all(fillers.map((agent) => agent.close()));
