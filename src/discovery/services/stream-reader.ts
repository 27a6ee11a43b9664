import type { HealthEvent } from "../../rpc/caller.js";
import { MAX_REPLY_BYTES, ReplyTooLarge } from "../../rpc/messages.js";
import type { ServiceHealth } from "../../rpc/types.js";
import { TsagentError } from "../../runtime/errors.js";
import type { Change } from "../../runtime/sorted-list.js";
import { keyOf } from "./instances.js";

export interface StreamListener {
  /** What we hold is about to be replaced. */
  reset(): void;
  snapshot(instances: ServiceHealth[], index: number): void;
  changes(changes: Change<ServiceHealth>[], index: number): void;
}

/** A stream leaves out some of a mesh proxy's settings, so such a service is followed with blocking queries. */
export class NeedsWholeAnswers extends TsagentError {
  constructor() {
    super("UNSUPPORTED", "a proxy or gateway is not streamed");
  }
}

/** Turns one subscription's events into whole snapshots and changes to them. The result throws on a bad event. */
export function streamReader(resumes: boolean, listener: StreamListener): (event: HealthEvent) => void {
  let snapshot: { instances: ServiceHealth[]; bytes: number } | undefined = resumes
    ? undefined
    : { instances: [], bytes: 0 };
  return (event) => {
    if (event.type === "new snapshot") {
      snapshot = { instances: [], bytes: 0 };
      return listener.reset();
    }
    if (event.type === "end of snapshot") {
      if (!snapshot) throw new TsagentError("MALFORMED", "a stream ended a snapshot that it had not begun");
      const { instances } = snapshot;
      snapshot = undefined;
      return listener.snapshot(instances, event.index);
    }
    const { registered, deregistered } = event;
    if (registered.some(({ Service }) => Service.Kind)) throw new NeedsWholeAnswers();
    if (snapshot) {
      snapshot.bytes += event.bytes;
      if (snapshot.bytes > MAX_REPLY_BYTES) throw new ReplyTooLarge(`${MAX_REPLY_BYTES} bytes`);
      for (const instance of registered) snapshot.instances.push(instance);
      return;
    }
    // An event is one transaction. If it has both for one instance, as when a name changes case, the instance stays.
    const removals = deregistered.map((instance): Change<ServiceHealth> => [keyOf(instance), undefined]);
    listener.changes(
      [...removals, ...registered.map((instance) => [keyOf(instance), instance] as const)],
      event.index,
    );
  };
}
