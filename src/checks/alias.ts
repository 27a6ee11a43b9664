import type { Tokens } from "../acl/tokens.js";
import type { CheckResult, NamedCheck } from "../catalog/definitions.js";
import { worstStatus } from "../catalog/health.js";
import type { LocalState } from "../catalog/local-state.js";
import type { Watches, WatchState } from "../discovery/watches.js";
import type { ReplyOf } from "../rpc/methods.js";
import type { Cancel, Clock } from "../runtime/clock.js";
import { messageOf } from "../runtime/errors.js";

/** Aliases may refer to each other, and each quotes the other's output. */
const MAX_QUOTED_LENGTH = 1024;

interface Aliased {
  Name: string;
  Status: string;
  Output: string;
}

type Report = (result: CheckResult) => void;

/** Mirrors a service on this node together with the node's own checks. */
export function startLocalAlias(
  clock: Clock,
  local: LocalState,
  check: NamedCheck,
  service: string,
  report: Report,
): Cancel {
  let cancelPending: Cancel | undefined;
  const evaluate = (): void => {
    cancelPending = undefined;
    const checks = [...local.checksOf(service), ...local.checksOf("")]
      .map(({ entry }) => entry)
      .filter((entry) => entry.CheckID !== check.id);
    const isOffered = local.services.has(service) && !local.isWithheld(service);
    report(isOffered ? summarise(checks) : missing(service, ""));
  };
  // On a timer, so that a registration is seen whole and a cycle of aliases cannot recurse.
  const evaluateSoon = (): void => void (cancelPending ??= clock.after(0, evaluate));
  const unsubscribe = local.changed.on(({ kind, id, serviceId }) => {
    const isSelf = kind === "check" && id === check.id;
    if (!isSelf && (serviceId === service || serviceId === "")) evaluateSoon();
  });
  evaluateSoon();
  return () => {
    unsubscribe();
    cancelPending?.();
  };
}

interface RemoteTarget {
  node: string;
  service?: string;
}

/** Mirrors another node, or one of its services together with that node's own checks. It follows a rotated token. */
export function startRemoteAlias(
  watches: Watches,
  target: RemoteTarget,
  token: { get(): string; changed: Tokens["changed"] },
  report: Report,
): Cancel {
  let secret: string | undefined;
  let stop: Cancel | undefined;
  const follow = (): void => {
    if (token.get() === secret) return;
    secret = token.get();
    stop?.();
    try {
      stop = mirrorRemote(watches, target, secret, report);
    } catch (error) {
      report({ status: "critical", output: messageOf(error) });
    }
  };
  const stopFollowing = token.changed.on(follow);
  follow();
  return () => {
    stopFollowing();
    stop?.();
  };
}

function mirrorRemote(
  watches: Watches,
  { node, service = "" }: RemoteTarget,
  token: string,
  report: Report,
): Cancel {
  const args = { Node: node, AllowStale: true, Token: token };
  let health: WatchState<ReplyOf<"Health.NodeChecks">> | undefined;
  let catalog: WatchState<ReplyOf<"Catalog.NodeServiceList">> | undefined;

  const evaluate = (): void => {
    const error = health?.error ?? catalog?.error ?? health?.hidden;
    if (error)
      return report({
        status: "critical",
        output: `Failure checking aliased node or service: ${error.message}`,
      });
    if (!health?.reply || !catalog?.reply) return;
    const listed = catalog.reply.NodeServices;
    if (service ? !listed?.Services?.some(({ ID }) => ID === service) : !listed?.Node) {
      return report(missing(service, node));
    }
    report(
      summarise(
        (health.reply.HealthChecks ?? []).filter(({ ServiceID }) => !ServiceID || ServiceID === service),
      ),
    );
  };
  const stopHealth = watches.watch({ method: "Health.NodeChecks", args }, (state) => {
    health = state;
    evaluate();
  });
  try {
    const query = { method: "Catalog.NodeServiceList" as const, args };
    const stopCatalog = watches.watch(query, (state) => {
      catalog = state;
      evaluate();
    });
    return () => {
      stopHealth();
      stopCatalog();
    };
  } catch (error) {
    stopHealth();
    throw error;
  }
}

function summarise(checks: Aliased[]): CheckResult {
  const status = worstStatus(checks);
  if (status === "passing")
    return { status, output: checks.length > 0 ? "All checks passing." : "No checks found." };
  const { Name, Output } = checks.find((check) => worstStatus([check]) === status)!;
  return {
    status,
    output: `Aliased check ${JSON.stringify(Name)} failing: ${Output.slice(0, MAX_QUOTED_LENGTH)}`,
  };
}

function missing(service: string, node: string): CheckResult {
  return { status: "critical", output: `Service ${service} could not be found on node ${node}` };
}
