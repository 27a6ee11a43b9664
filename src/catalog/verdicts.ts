// What the servers' errors mean for our writes to the catalog.
import { hasCode, TsagentError } from "../runtime/errors.js";

/** The catalog is not as we last read it: our node, its serfHealth or a check's service has gone or changed. */
export class CatalogMoved extends TsagentError {
  constructor(readonly nodeMissing: boolean) {
    super(
      "NOT_FOUND",
      nodeMissing ? "waiting for the leader to list this node" : "the catalog changed while we wrote to it",
    );
  }
}

/** The servers' verdict on the request itself, as opposed to trouble in reaching a leader. */
export function isRefusal(error: unknown): error is TsagentError {
  return hasCode(error, "PERMISSION_DENIED", "TOKEN_NOT_FOUND");
}

/** The error of one operation in a transaction, which arrives as text. */
export function operationError(text: string): TsagentError {
  if (/index is stale|Missing (service|node) registration/.test(text)) return new CatalogMoved(false);
  return new TsagentError(text.includes("Permission denied") ? "PERMISSION_DENIED" : "SERVER_ERROR", text);
}

/** Since Consul 2.0 a transaction cannot give a listed service ID another name (`vetServiceTxnOp`). */
export function isRefusedRename(error: TsagentError): boolean {
  return /service name .*does not match/.test(error.message);
}

/** The answer to removing what is not there, if the token may not write the whole node. */
export function isAlreadyGone(error: unknown): boolean {
  return hasCode(error, "SERVER_ERROR") && /Unknown (service|check)/.test(error.message);
}
