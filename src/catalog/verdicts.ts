// What the servers' errors mean for our writes to the catalog.
import { means, serverFailure } from "../rpc/server-errors.js";
import { TsagentError } from "../runtime/errors.js";

/** The catalog is not as we last read it: our node, its serfHealth or a check's service has gone or changed. */
export class CatalogMoved extends TsagentError {
  constructor(readonly nodeMissing: boolean) {
    super(
      "NOT_FOUND",
      nodeMissing ? "waiting for the leader to list this node" : "the catalog changed while we wrote to it",
    );
  }
}

/** The error of one operation in a transaction, which arrives as text. */
export function operationError(text: string): TsagentError {
  const { error } = serverFailure(text);
  return means(error, "entry has changed or gone") ? new CatalogMoved(false) : error;
}
