import { isDeepStrictEqual } from "node:util";
import { keyOf } from "../../discovery/services/instances.js";
import type { ServiceReply, WatchState } from "../../discovery/watches.js";
import { ReplyTooLarge } from "../../rpc/messages.js";
import { isRefusal, means } from "../../rpc/server-errors.js";
import type { ServiceHealth } from "../../rpc/types.js";
import type { TsagentError } from "../../runtime/errors.js";
import type { Change } from "../../runtime/sorted-list.js";
import { type Observation, toErrorData } from "../protocol.js";
import type { Instance } from "../types/data.js";
import { chosenInstance, keyAnswerFrom, type Question } from "./queries.js";

/** Sends an observation, or folds it into the one that still waits for the application. */
type Amend = (fold: (waiting: Observation | undefined) => Observation) => void;

/** Tells the application what changed in one watch. For a service, that is only the instances that differ. */
export class WatchFeed {
  readonly #question: Question;
  readonly #amend: Amend;
  /** What the application holds, or is about to. Undefined while it holds no answer from us. */
  #instances: Map<string, Instance> | undefined;
  #keyAnswer: object | undefined;
  #status: Omit<Observation, "content"> | undefined;

  constructor(question: Question, amend: Amend) {
    this.#question = question;
    this.#amend = amend;
  }

  observe(state: WatchState): void {
    const { error, hidden } = state;
    if (error?.code === "CLOSED") return;
    const content = this.#contentOf(state);
    const status = {
      stale: state.staleSince !== undefined,
      error: error && toErrorData(error),
      isFinal: error && finalityOf(error),
      hidden: hidden && toErrorData(hidden),
    };
    // The index also moves for what the answer leaves out, such as a check's output.
    if (!content && isDeepStrictEqual(status, this.#status)) return;
    this.#status = status;
    this.#amend((waiting) => ({ ...status, content: this.#combine(waiting?.content, content) }));
  }

  #combine(earlier: Observation["content"], later: Observation["content"]): Observation["content"] {
    if (earlier?.type !== "instances" || later?.type !== "instances" || later.isFirst)
      return later ?? earlier;
    for (const [key, instance] of later.changes) earlier.changes.set(key, instance);
    // Instances come and go without end while an application is not reading, and the whole answer is bounded.
    const held = this.#instances!;
    return earlier.changes.size > 2 * held.size
      ? { ...earlier, isFirst: true, changes: new Map(held) }
      : earlier;
  }

  #contentOf({ reply, changes }: WatchState): Observation["content"] {
    const question = this.#question;
    if (!reply) {
      const hadAnswer = this.#instances ?? this.#keyAnswer;
      this.#instances = this.#keyAnswer = undefined;
      return hadAnswer && { type: "none" };
    }
    if (question.kind !== "service") {
      const answer = keyAnswerFrom(question, reply);
      if (isDeepStrictEqual(answer, this.#keyAnswer)) return undefined;
      this.#keyAnswer = answer;
      return { type: "whole", answer };
    }
    const isFirst = !this.#instances;
    const held = (this.#instances ??= new Map());
    const differing = new Map<string, Instance | undefined>();
    for (const [key, health] of (!isFirst && changes) || everything(reply as ServiceReply, held)) {
      const instance = health && chosenInstance(question, health);
      if (isDeepStrictEqual(instance, held.get(key))) continue;
      differing.set(key, instance);
      if (instance) held.set(key, instance);
      else held.delete(key);
    }
    return isFirst || differing.size > 0 ? { type: "instances", isFirst, changes: differing } : undefined;
  }
}

function finalityOf(error: TsagentError): Observation["isFinal"] {
  if (error.code === "TLS_FAILED" || error.code === "UNSUPPORTED" || means(error, "no such datacenter"))
    return "at first";
  return error instanceof ReplyTooLarge || isRefusal(error) ? "always" : undefined;
}

/** A whole reply, as changes to what is held. */
function everything({ Nodes }: ServiceReply, held: Map<string, Instance>): Iterable<Change<ServiceHealth>> {
  const changes = new Map<string, ServiceHealth | undefined>([...held.keys()].map((key) => [key, undefined]));
  for (const health of Nodes ?? []) changes.set(keyOf(health), health);
  return changes;
}
