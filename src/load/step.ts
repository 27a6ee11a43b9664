// One step of a run: bring the fleet to its size, and hold the load on it.
import { TsagentError } from "../runtime/errors.js";
import type { Books, Held } from "./books.js";
import type { Fleet } from "./fleet.js";
import { Pacer } from "./governor.js";
import type { Pace } from "./pace.js";
import type { Load, Plan } from "./plan.js";
import { highestOf, type ServerStats } from "./server-stats.js";

export interface Stage {
  plan: Plan;
  books: Books;
  pace: Pace;
  fleet: Fleet;
  servers: ServerStats;
}

/** Tries `act` up to `count` times, unless the generator is strained. Gives how often it worked. */
function offer({ books }: Stage, count: number, act: () => boolean | void): number {
  let made = 0;
  while (made < count && !books.governor.strained && act() !== false) made++;
  return made;
}

/** One node goes first, so that a wrong token or certificate costs the pool one member and not hundreds. */
export async function startFirstNode({ fleet, pace }: Stage): Promise<void> {
  fleet.grow();
  await pace.during("starting", () => {
    const stuck = fleet.stuck();
    if (stuck) throw new TsagentError("JOIN_FAILED", stuck);
    return fleet.serving > 0;
  });
}

export async function growTo(stage: Stage, nodes: number): Promise<void> {
  const { plan, books, pace, fleet } = stage;
  const perSecond = plan.joinsPerSecond / plan.generators;
  books.throttle.begin(books.context.clock.now());
  pace.wantedNodes = nodes;
  await pace.during("starting", (now) => {
    const due = books.throttle.due(now, fleet.size, perSecond);
    offer(stage, Math.min(due, nodes - fleet.size), () => fleet.grow());
    pace.stoppedBecause ??= fleet.stuck() ?? null;
    return fleet.serving === nodes;
  });
}

export async function hold(stage: Stage, { flipsPerSecond, churnPerMinute }: Load): Promise<Held> {
  const { plan, books, pace, fleet, servers } = stage;
  const { meter, ledger } = books;
  const start = meter.read();
  const flips = new Pacer(flipsPerSecond, start.at);
  const churn = new Pacer(churnPerMinute / 60, start.at);
  const deploys = new Pacer(plan.deployEveryMs > 0 ? 1000 / plan.deployEveryMs : 0, start.at);
  const made = { flips: 0, replacements: 0, deployed: 0 };
  let heldMs = 0;
  let serverFigures = servers.latest;
  await pace.during("holding", (now) => {
    heldMs = Math.min(now - start.at, plan.durationMs);
    made.flips += offer(stage, flips.due(start.at + heldMs), () => fleet.flip());
    made.replacements += offer(stage, churn.due(start.at + heldMs), () => fleet.replace());
    if (deploys.due(start.at + heldMs) > 0) fleet.beginDeploy();
    made.deployed += offer(stage, 1, () => fleet.continueDeploy());
    serverFigures = highestOf([serverFigures, servers.latest]);
    return heldMs === plan.durationMs;
  });
  const rates = meter.ratesSince(heldMs > 0 ? start : meter.first);
  await pace.during("settling", () => ledger.settled && !fleet.replacing);
  return {
    heldMs: Math.round(heldMs),
    flips: { asked: flips.asked, made: made.flips },
    replacements: { asked: churn.asked, made: made.replacements },
    deployed: made.deployed,
    rates,
    serverFigures,
  };
}
