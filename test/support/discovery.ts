import { Tokens } from "../../src/acl/tokens.js";
import { Freshness } from "../../src/discovery/freshness/freshness.js";
import { Watches } from "../../src/discovery/watches.js";
import { TsagentError } from "../../src/runtime/errors.js";
import { Topic } from "../../src/runtime/topic.js";
import { waitFor } from "../../src/runtime/wait.js";

export const SERVER = { name: "s1", host: "127.0.0.1", port: 8300, useTls: false };

/** Answers the checks of freshness as a healthy server with no ACLs does, and passes other calls to `call`. */
export const passingChecks = (call) => async (method, args, options) => {
  if (args.Node === "tsagent pulse") return { KnownLeader: true, LastContact: 0 };
  if (args.MinQueryIndex === Number.MAX_SAFE_INTEGER) return waitFor(() => () => {}, options.signal);
  if (method === "Status.Leader") return "127.0.0.1:8300";
  if (method === "ACL.TokenRead") throw new TsagentError("SERVER_ERROR", "ACL support disabled");
  return call(method, args, options);
};

/** Watches on one healthy server with no ACLs and no streams, whose other answers come from `call`. */
export function watchesOver(context, call) {
  const upstream = {
    datacenter: "dc1",
    list: () => [SERVER],
    listChanged: new Topic(),
    subscribe: () => Promise.reject(new TsagentError("UNSUPPORTED", "no streams")),
    call: passingChecks(call),
  };
  const freshness = new Freshness(context, upstream, new Tokens());
  return { freshness, watches: new Watches({ context, upstream, freshness }) };
}
