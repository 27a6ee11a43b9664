import type { CheckStatus } from "../catalog/definitions.js";

export function statusOfHttpCode(code: number): CheckStatus {
  if (code >= 200 && code <= 299) return "passing";
  return code === 429 ? "warning" : "critical";
}
