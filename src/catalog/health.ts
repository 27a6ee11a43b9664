import type { CheckStatus } from "./definitions.js";

/** The worst status among the checks; passing if there are none. Text that is no status counts as critical. */
export function worstStatus(checks: readonly { Status: string }[] | null): CheckStatus {
  let worst: CheckStatus = "passing";
  for (const { Status } of checks ?? []) {
    if (Status === "warning") worst = "warning";
    else if (Status !== "passing") return "critical";
  }
  return worst;
}

const SEVERITY: CheckStatus[] = ["passing", "warning", "critical"];

export function isWorse(status: CheckStatus, than: CheckStatus): boolean {
  return SEVERITY.indexOf(status) > SEVERITY.indexOf(than);
}

/** Consul's `?passing`, which the agent applies and not the servers. */
export function isPassing(instance: { Checks: readonly { Status: string }[] | null }): boolean {
  return worstStatus(instance.Checks) === "passing";
}
