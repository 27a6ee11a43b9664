/** Shows that the invariants can fail. Each story is fixed, passes as it is, and fails once the code is broken. */
import { afterEach, expect, test, vi } from "vitest";
import { Agent } from "../../src/agent/agent.js";
import { Pinger } from "../../src/gossip/swim/pinger.js";
import { Swim } from "../../src/gossip/swim/swim.js";
import { Invariants } from "./invariants.js";
import { type SimAgent, World } from "./world.js";

type Story = (world: World, member: SimAgent, invariants: Invariants) => Promise<unknown>;

afterEach(() => void vi.restoreAllMocks());

/** The invariant that the story violates, if any. */
async function violationIn(story: Story) {
  const world = new World(1);
  await world.startServers(3);
  const [member] = await world.startAgents(3);
  const invariants = new Invariants(world);
  await story(world, member, invariants);
  await world.network.run(60_000);
  try {
    invariants.checkAlways();
  } catch (error) {
    return error.invariant ?? error;
  }
}

const breakRefutation = () => vi.spyOn(Swim.prototype, "skipIncarnation").mockImplementation(() => {});

test("without refutation, a member that was taken for dead does not come back", async () => {
  const story: Story = async (world, member, invariants) => {
    invariants.trouble(member.name, 60_000);
    member.host.pause();
    await world.network.until(() => world.leader.statusOf(member.name) === "failed", 60_000);
    invariants.expectBackSoon(member);
    member.host.resume();
  };
  expect(await violationIn(story)).toBeUndefined();

  breakRefutation();

  expect(await violationIn(story)).toBe("convergence");
});

test("leaving the pool before the catalog writes after the leave", async () => {
  const story: Story = (world, { agent }) => world.network.finish(agent.leave());
  expect(await violationIn(story)).toBeUndefined();

  vi.spyOn(Agent.prototype, "leave").mockImplementation(async function (this: Agent) {
    // Leaving pauses the sync, which would make withdrawing do nothing, so the wrong order is spelt out.
    await this.membership.leave();
    await this.servers.call("Catalog.Deregister", { Node: this.identity.node, ServiceID: "web" });
    await this.close();
  });

  expect(await violationIn(story)).toBe("leave");
});

test("probes that miss a healthy member, which cannot refute, get it declared dead", async () => {
  const story: Story = async () => {};
  expect(await violationIn(story)).toBeUndefined();

  breakRefutation();
  const { probe, ping } = Pinger.prototype;
  const misaddressed = (target) => (target.name === "agent-2" ? { ...target, name: "nobody" } : target);
  vi.spyOn(Pinger.prototype, "probe").mockImplementation(function (this: Pinger, target, plan) {
    return probe.call(this, misaddressed(target), plan);
  });
  vi.spyOn(Pinger.prototype, "ping").mockImplementation(function (this: Pinger, target, ...rest) {
    return ping.call(this, misaddressed(target), ...rest);
  });

  expect(await violationIn(story)).toBe("no false death");
});
