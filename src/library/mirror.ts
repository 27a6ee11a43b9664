import { SortedList } from "../runtime/sorted-list.js";
import type { Observation } from "./protocol.js";
import type { Instance } from "./types/data.js";

/** One watch's answer on the application's thread. An instance that has not changed stays the same object. */
export class Mirror {
  #instances = new SortedList<Instance>();
  #answer: object | undefined;

  /** The answer once `content` is applied. Without content it is the last one, so it outlives a worker's restart. */
  update(content: Observation["content"]): object | undefined {
    if (content?.type === "none") this.#answer = undefined;
    else if (content?.type === "whole") this.#answer = deepFreeze(content.answer);
    else if (content) {
      if (content.isFirst) this.#instances = new SortedList();
      for (const instance of content.changes.values()) deepFreeze(instance);
      this.#instances.apply(content.changes);
      this.#answer = Object.freeze({ instances: Object.freeze(this.#instances.values()) });
    }
    return this.#answer;
  }
}

function deepFreeze<T>(value: T): T {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return value;
  Object.values(value).forEach(deepFreeze);
  return Object.freeze(value);
}
