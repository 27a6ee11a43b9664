import { randomInt } from "../../../src/runtime/random.js";
import { Violation } from "../invariants.js";
import { discoveryStage, SERVICES } from "./stage.js";

const STEPS = 25;
const LOOK_MS = 500;
/** How old an answer that is called current may be. */
const BOUND_MS = 15_000;
/** The same after an edit to the token's rights, which no blocking query hears of. */
const RIGHTS_BOUND_MS = 60_000;

/** One seed's story of writes and faults, in which a view that is called current must be right within its bound. */
export async function runDiscoverySeed(seed: number, sabotage?: (stage) => void) {
  const stage = discoveryStage({ seed, streams: seed % 3 !== 0 });
  const { cluster, clock, random, tokens } = stage;
  const pick = (items) => items[randomInt(random, items.length)];
  sabotage?.(stage);
  const questions = [...SERVICES.map((name) => ({ kind: "service", name })), { kind: "key", name: "k" }];
  const views = questions.map((question) => ({ question, view: stage.watch(question) }));
  /** Each state of the cluster, with the time at which the next replaced it. */
  const past = [{ state: cluster.state, until: Infinity }];
  let saved = cluster.state;

  const textOf = ({ kind, name }, data, { rights }) =>
    kind === "key"
      ? String(data.kv[name]?.Value ?? "")
      : cluster
          .visible({ ...data, rights }, name, tokens.get("default"))
          .instances.filter(({ Checks }) => Checks[0].Status === "passing")
          .map(({ Node }) => Node.Node)
          .join();
  const since = (ms: number) =>
    past.filter(({ until }) => until >= clock.now() - ms).map(({ state }) => state);
  const check = () => {
    for (const { question, view } of views) {
      const wasRight = (data) =>
        since(RIGHTS_BOUND_MS).some((acl) => textOf(question, data, acl) === view.text);
      if (view.stale || since(BOUND_MS).some(wasRight)) continue;
      const truth = textOf(question, cluster.state, cluster.state);
      throw new Violation(
        "current views",
        `${question.name} is "${view.text}" and not "${truth}" at ${clock.now()}`,
      );
    }
  };
  const run = async (ms: number) => {
    for (let left = ms; left > 0; left -= LOOK_MS) {
      await stage.run(Math.min(left, LOOK_MS));
      check();
    }
  };

  const trouble = (harm) => () => {
    // One at a time, so that the others have a leader.
    if (cluster.replicas.some(({ cutAt, isSilent }) => isSilent || cutAt !== undefined)) return;
    const replica = random() < 0.7 ? stage.followed() : pick(cluster.replicas);
    harm(replica);
    clock.after(random() * 60_000, () => cluster.heal(replica));
  };
  const node = () => `n${randomInt(random, 4)}`;
  const write = () => cluster.put(pick(SERVICES), node(), pick(["passing", "passing", "critical"]));
  const steps = [
    ...[write, write, write, write],
    () => cluster.remove(pick(SERVICES), node()),
    () => cluster.putKey("k", String(clock.now())),
    () => (saved = cluster.state),
    () => cluster.restore(saved),
    () =>
      cluster.grant(
        pick(["first", "second"]),
        SERVICES.filter(() => random() < 0.7),
      ),
    () => tokens.set("default", pick(["first", "second"])),
    () => (cluster.lagMs = random() * 2_000),
    () => (pick(cluster.replicas).refusesStreams = random() < 0.5),
    trouble((replica) => cluster.cut(replica)),
    trouble((replica) => cluster.cut(replica)),
    trouble((replica) => cluster.silence(replica)),
  ];

  await run(1_000);
  for (let step = 0; step < STEPS; step++) {
    await pick(steps)();
    past.at(-1)!.until = clock.now();
    past.push({ state: cluster.state, until: Infinity });
    // The old token's answer has a moment in which to be replaced.
    await stage.run(pick([0, 5, 2_500]));
    if (random() < 0.6) await stage.run(2_500).then(() => run(random() * 20_000));
  }
  await stage.run(2_500);
  await run(130_000);
  for (const { question, view } of views) {
    if (!view.stale && view.text === textOf(question, cluster.state, cluster.state)) continue;
    throw new Violation("convergence", `${question.name} came to rest as ${JSON.stringify(view)}`);
  }
  stage.close();
  await stage.run(15_000);
  if (clock.pending > 0) throw new Violation("queues", `${clock.pending} timers are left`);
}
