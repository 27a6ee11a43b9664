/** Steady requests to examples/three-services, whose answers name the node of each service that they passed. */
export class Traffic {
  readonly failures: string[] = [];
  answered = 0;
  /** For each node, how many answers it has had a part in. */
  readonly #byNode = new Map<string, number>();
  readonly #callers: Promise<void>[];
  #isStopped = false;

  /** Each of the `callers` sends its next request when it has the answer to its last. */
  constructor(request: () => Promise<Response>, callers: number) {
    this.#callers = Array.from({ length: callers }, async () => {
      // Failures can come at once, and a run that has so many has shown enough.
      while (!this.#isStopped && this.failures.length < 100) {
        await request()
          .then((response) => this.#note(response))
          .catch((error: Error) => this.failures.push(String(error.cause ?? error)));
      }
    });
  }

  answeredBy(node: string): number {
    return this.#byNode.get(node) ?? 0;
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    await Promise.all(this.#callers);
  }

  async #note(response: Response): Promise<void> {
    if (!response.ok) throw new Error(`${response.status} ${await response.text()}`);
    const { shop, orders, stock } = (await response.json()) as Record<"shop" | "orders" | "stock", string>;
    for (const node of [shop, orders, stock]) this.#byNode.set(node, this.answeredBy(node) + 1);
    this.answered++;
  }
}
