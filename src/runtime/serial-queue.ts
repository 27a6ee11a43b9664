/** Runs tasks one at a time, in the order given. A task that fails does not hold up the next. */
export class SerialQueue {
  #last: Promise<void> = Promise.resolve();

  run<T>(task: () => T | Promise<T>): Promise<T> {
    const result = this.#last.then(task);
    const forget = (): void => {};
    this.#last = result.then(forget, forget);
    return result;
  }

  /** Resolves once the tasks given so far have ended, however they end. */
  drained(): Promise<void> {
    return this.#last;
  }
}
