import { oneOf } from "../input/shape.js";
import type { Cancel } from "../runtime/clock.js";
import { TsagentError } from "../runtime/errors.js";
import { Topic } from "../runtime/topic.js";
import { argument, callback } from "./input/readers.js";
import type { EngineLink } from "./link.js";
import { fromErrorData, type LogLine } from "./protocol.js";
import type { Logger } from "./types/options.js";

const eventName = oneOf("problem", "member", "userEvent");

/** Calls the application's listeners and logger, each in a microtask so that a throw cannot disturb the link. */
export class AgentEvents {
  readonly #link: EngineLink;
  readonly #problems = new Topic<TsagentError>();
  #standingProblem: TsagentError | undefined;

  constructor(link: EngineLink, logger: Logger | undefined) {
    this.#link = link;
    const log = ([level, fields, message]: LogLine): void =>
      queueMicrotask(() => logger?.[level](fields, message));
    link.logLines.on(log);
    link.failures.on((error) => {
      log(["error", { reason: error.message }, "restarting the agent"]);
      this.#standingProblem = undefined;
      this.#problems.emit(error);
    });
    link.notices.on((notice) => {
      if (notice.type === "reaped") {
        const message = `the service ${JSON.stringify(notice.id)} was deregistered for being critical too long`;
        this.#problems.emit(new TsagentError("NOT_FOUND", message));
      } else if (notice.type === "incident") {
        this.#problems.emit(fromErrorData(notice.error));
      } else if (notice.type === "problem") {
        this.#standingProblem = notice.error && fromErrorData(notice.error);
        if (this.#standingProblem) this.#problems.emit(this.#standingProblem);
      }
    });
  }

  /** For a problem that is found on the application's thread. */
  report(problem: TsagentError): void {
    this.#problems.emit(problem);
  }

  on(givenName: unknown, givenListener: unknown): Cancel {
    const name = eventName(givenName, argument("name"));
    const listener = callback<(event: unknown) => void>(givenListener, argument("listener"));
    let isOn = true;
    const deliver = (event: unknown): void => queueMicrotask(() => isOn && listener(event));
    const cancel =
      name === "problem" ? this.#problems.on(deliver) : this.#link.feed(name, undefined, deliver, () => {});
    if (name === "problem" && this.#standingProblem) deliver(this.#standingProblem);
    return () => {
      isOn = false;
      cancel();
    };
  }
}
