import type { ReplyOf } from "../../rpc/methods.js";
import type { Context } from "../../runtime/context.js";
import { poll, type PollOptions } from "../poll.js";

type Options = Omit<PollOptions<"Health.ServiceNodes">, "onReply"> & {
  isOver(): boolean;
  /** The servers say that they filtered out every instance. */
  allFiltered(): void;
};

/** A stream never says that it left something out. While it is empty, a blocking query can, at little cost. */
export async function watchForHiddenInstances(context: Context, options: Options): Promise<void> {
  const onReply = ({ Nodes, ResultsFilteredByACLs }: ReplyOf<"Health.ServiceNodes">): void => {
    if (ResultsFilteredByACLs && !Nodes?.length && !options.isOver()) options.allFiltered();
  };
  // The stream has the same token and server, and reports their faults.
  await poll(context, { ...options, onReply }).catch(() => {});
}
