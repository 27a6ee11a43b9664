import { ServerRelease } from "../agent/server-release.js";
import { SERF_HEALTH } from "../catalog/entries.js";
import { refuse } from "../input/shape.js";
import { argument } from "../library/input/readers.js";
import { TsagentError } from "../runtime/errors.js";
import type { OutsideInstance } from "../testing.js";
import { type Catalog, findIn } from "./catalog.js";
import { checkStatus, readInstance } from "./input.js";
import { SERVER_ADDRESS, type ServerOptions } from "./server.js";

/** Makes a change to the cluster, and waits until its agents have heard. */
type Change = (make: () => void) => Promise<void>;

/** Instances that no agent owns, written straight to the catalog as Consul's external services are. */
export class OutsideInstances {
  readonly #catalog: Catalog;
  readonly #datacenter: string;
  readonly #release = new ServerRelease();
  readonly #change: Change;
  #count = 0;

  constructor(catalog: Catalog, { datacenter, version }: ServerOptions, change: Change) {
    this.#catalog = catalog;
    this.#datacenter = datacenter;
    this.#release.update([version]);
    this.#change = change;
  }

  async add(definition: unknown): Promise<OutsideInstance> {
    const catalog = this.#catalog;
    const { service: entry, node: Node = this.#unusedNode(), status } = readInstance(definition);
    const { Service: service } = this.#release.adapt("Catalog.Register", { Service: entry });
    const { ID: id } = service;
    const setStatus = (Status: string): void => {
      const node = { Node, Address: SERVER_ADDRESS.host, Datacenter: this.#datacenter };
      const check = { Node, CheckID: `service:${id}`, Name: `Service '${id}' check`, ServiceID: id, Status };
      catalog.register({ node, service, check });
    };
    const listed = (): unknown => findIn(catalog.find(Node)?.services, id)?.CreateIndex;

    let createdAt: unknown;
    await this.#change(() => {
      if (catalog.find(Node)?.checks.has(SERF_HEALTH))
        refuse(
          argument("instance.node"),
          `"${Node}" is a member of the pool, which would remove the instance`,
        );
      if (listed()) refuse(argument("instance.id"), `"${Node}" already has an instance with the ID "${id}"`);
      setStatus(status);
      createdAt = listed();
    });
    return {
      id,
      node: Node,
      setStatus: (given) =>
        this.#change(() => {
          const next = checkStatus(given, argument("status"));
          if (listed() !== createdAt) throw new TsagentError("NOT_FOUND", "the instance has been removed");
          setStatus(next);
        }),
      remove: () => this.#change(() => listed() === createdAt && catalog.deregister({ Node, ServiceID: id })),
    };
  }

  areOn(node: string): boolean {
    const record = this.#catalog.find(node);
    return !!record && record.services.size > 0 && !record.checks.has(SERF_HEALTH);
  }

  #unusedNode(): string {
    for (;;) {
      const node = `outside-${++this.#count}`;
      if (!this.#catalog.find(node)) return node;
    }
  }
}
