import type { Loaded } from "../config/load.js";
import { Host } from "./host.js";
import { trapSignals } from "./signals.js";

/** Runs an agent until a signal or its own API ends it, and gives the exit status. */
export async function serve(load: () => Promise<Loaded>): Promise<number> {
  const signals = trapSignals();
  const starting = Host.start(load, { logTo: "stdout" });
  // A failed reload has been logged, and a failed start is reported below.
  signals.hangUp.on(() => void starting.then((host) => host.reload()).catch(() => {}));
  const host = await starting;
  signals.user1.on(() =>
    host.log.info(Object.fromEntries(host.agent.context.counters.entries()), "counters"),
  );

  const cause = await Promise.race([signals.stop, host.ended]);
  if (typeof cause !== "string") {
    await host.stop({ leave: true });
    if (cause) throw cause;
    return 0;
  }
  const leave = host.settings.leaveOn[cause];
  host.log.info({ signal: cause }, leave ? "stopping" : "stopping without leaving, as configured");
  await host.stop({ leave });
  return leave ? 0 : 1;
}
