import { expect } from "vitest";
import { startTsagent, type Tsagent, type TsagentOptions } from "./cli.js";
import type { Consul } from "./consul.js";
import { eventually } from "./eventually.js";
import type { TestProcess } from "./process.js";

const DOCKER_GRACE_MS = 10_000;

/** The service that `startServing` gives an agent. It has no check, so it passes while the agent lives. */
export const serviceOf = (agent: { name: string }) => `app-${agent.name}`;

export function isServing(server: Consul, agent: Tsagent, timeoutMs?: number) {
  return agent.process.whileRunning(async () => {
    expect(await server.member(agent.name)).toMatchObject({ Addr: agent.ip, Status: 1 });
    expect((await server.node(agent.name))?.Node.Address).toBe(agent.ip);
    expect(await server.checks(agent.name)).toMatchObject({ serfHealth: "passing" });
    expect(await server.passing(serviceOf(agent))).toEqual([agent.name]);
  }, timeoutMs);
}

/** Starts tsagent with a service, and waits until the server has that service passing. */
export async function startServing(server: Consul, options: Partial<TsagentOptions> = {}) {
  const agent = await startTsagent({ join: [server.address], ...options });
  await register(agent, { Name: serviceOf(agent) });
  await isServing(server, agent);
  return agent;
}

export const register = (agent: Tsagent | Consul, service: object) =>
  agent.http.put("/v1/agent/service/register", service);

export const registerWithTtl = (agent: Tsagent, Name: string) =>
  register(agent, { Name, Check: { TTL: "1h" } });

export const setStatus = (agent: Tsagent, service: string, Status: string, Output = "") =>
  agent.http.put(`/v1/agent/check/update/service:${service}`, { Status, Output });

export function catalogShows(
  server: Consul,
  agent: Tsagent,
  service: string,
  status: string,
  timeoutMs?: number,
) {
  return agent.process.whileRunning(
    async () => expect(await server.checks(agent.name)).toMatchObject({ [`service:${service}`]: status }),
    timeoutMs,
  );
}

/** As `docker stop` does: a signal, and SIGKILL if that has not ended the process within the grace period. */
export async function stopsCleanly(process: TestProcess, signal: NodeJS.Signals = "SIGTERM") {
  const timer = setTimeout(() => process.kill(), DOCKER_GRACE_MS);
  const exit = await process.stop(signal);
  clearTimeout(timer);
  expect(exit, exit.output).toMatchObject({ code: 0, signal: null });
}

export function hasLeft(server: Consul, name: string) {
  return eventually(async () => {
    expect(await server.memberStatus(name)).toBe("left");
    expect(await server.node(name)).toBeNull();
  });
}

/** The log lines in which Go members defend themselves against `accuser`. */
export function accusationsBy(accuser: { name: string }, members: Consul[]) {
  const pattern = new RegExp(`Refuting a (suspect|dead) message \\(from: ${accuser.name}\\)`);
  return members.flatMap((member) => linesOf(member.log, pattern));
}

export const linesOf = (log: string, pattern: RegExp) => log.split("\n").filter((line) => pattern.test(line));

/** Each member's `serfHealth`, whose ModifyIndex would show even a change that has been undone. */
export async function serfHealthOf(server: Consul, members: { name: string }[]) {
  const checks = await server.http.get("/v1/health/state/any");
  return members.map(({ name }) =>
    checks.find(({ Node, CheckID }) => Node === name && CheckID === "serfHealth"),
  );
}

/** Runs `task` `count` times, a few at once. */
export async function repeat(count: number, atOnce: number, task: (round: number) => Promise<unknown>) {
  let next = 0;
  const work = async () => {
    while (next < count) {
      await task(next++).catch((error) => {
        next = count;
        throw error;
      });
    }
  };
  // Every task must end before the test does, or it could start a process that nothing stops.
  const results = await Promise.allSettled(Array.from({ length: atOnce }, work));
  for (const result of results) if (result.status === "rejected") throw result.reason;
}
