import type { Agent } from "../../agent/agent.js";
import { formatEndpoint } from "../../runtime/address.js";
import type { Cancel } from "../../runtime/clock.js";
import type { ErrorCode, TsagentError } from "../../runtime/errors.js";
import { type Notice, toErrorData } from "../protocol.js";

/** Most obstacles to sync pass in moments, so only one that lasts this long is reported. */
const SYNC_PROBLEM_AFTER_MS = 1_000;

/** Tells the application of trouble, and of all that a successor would need if this engine died. */
export function sendNotices(agent: Agent, notify: (notice: Notice) => void): void {
  const { local, membership, registry, enrolment } = agent;
  const sendService = (id: string): void => notify({ type: "service", id, saved: registry.savedService(id) });
  const sendCheck = (id: string): void => notify({ type: "check", id, saved: registry.savedCheck(id) });
  for (const id of local.services.keys()) sendService(id);
  for (const id of local.checks.keys()) sendCheck(id);
  local.changed.on(({ kind, id }) => (kind === "service" ? sendService(id) : sendCheck(id)));
  registry.checkProgressed.on((id) =>
    notify({ type: "result", id, result: registry.savedCheck(id)!.result }),
  );
  registry.reaped.on((id) => notify({ type: "reaped", id }));
  agent.keysChanged.on((keys) => notify({ type: "keys", keys }));
  enrolment?.changed.on(() => notify({ type: "credentials", credentials: enrolment.credentials }));
  membership.serversChanged.on(() => {
    const addresses = membership
      .servers()
      .map(({ host, gossipPort }) => formatEndpoint({ host, port: gossipPort }));
    if (addresses.length > 0) notify({ type: "servers", addresses });
  });
  membership.stateChanged.on(() => notify({ type: "address", address: membership.address.host }));
  sendProblems(agent, notify);
}

/** What stands between this node and the catalog, each time that it changes. */
function sendProblems(
  { membership, local, discovery, enrolment, context, stopped }: Agent,
  notify: (notice: Notice) => void,
): void {
  let reportedCode: ErrorCode | undefined;
  let latest: TsagentError | undefined;
  let lasting: TsagentError | undefined;
  let cancelTimer: Cancel | undefined;
  const report = (): void => {
    const problem = enrolment?.problem ?? membership.state.problem ?? lasting;
    if (problem?.code !== reportedCode) notify({ type: "problem", error: problem && toErrorData(problem) });
    reportedCode = problem?.code;
  };
  const update = (): void => {
    const cause = local.backlog.obstacle ?? local.backlog.refusal ?? discovery.ownTokens.problem;
    const previousCode = latest?.code;
    latest = membership.state.phase === "member" && cause?.code !== "CLOSED" ? cause : undefined;
    if (latest?.code !== previousCode) {
      cancelTimer?.();
      // A recovery is reported late too: a refused item that changes is pending for a moment, then refused again.
      cancelTimer = context.clock.after(SYNC_PROBLEM_AFTER_MS, () => {
        lasting = latest;
        report();
      });
    }
    report();
  };
  membership.stateChanged.on(update);
  local.backlog.troubleChanged.on(update);
  discovery.ownTokens.changed.on(update);
  enrolment?.changed.on(update);
  void stopped.then(() => cancelTimer?.());
  update();
}
