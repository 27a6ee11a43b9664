// `tsagent/grpc`: lets the clients of @grpc/grpc-js, which the application installs, call services by name.
import { type ChannelOptions, experimental, Metadata, type ServiceConfig, status } from "@grpc/grpc-js";
import { validateServiceConfig } from "@grpc/grpc-js/build/src/service-config.js";
import type { Agent, Instance } from "./index.js";
import { namedPort, parseServiceName, type ServiceName } from "./library/service-name.js";
import { messageOf } from "./runtime/errors.js";

/**
 * Makes targets such as `consul:///api.service.consul` follow that service's healthy instances. Call it before you
 * create a client. A scheme has one agent, so give each further agent a scheme of its own.
 */
export function registerResolver(agent: Agent, scheme = "consul"): void {
  experimental.registerResolver(
    scheme,
    class extends ServiceResolver {
      constructor(
        target: experimental.GrpcUri,
        listener: experimental.ResolverListener,
        options: ChannelOptions,
      ) {
        super(agent, target, listener, options);
      }
    },
  );
}

class ServiceResolver implements experimental.Resolver {
  readonly #agent: Agent;
  readonly #target: string;
  readonly #listener: experimental.ResolverListener;
  readonly #config: Parameters<experimental.ResolverListener>[2];
  #watching: AbortController | undefined;

  /** The name that TLS verifies. */
  static getDefaultAuthority({ path }: experimental.GrpcUri): string {
    return path;
  }

  constructor(
    agent: Agent,
    { path }: experimental.GrpcUri,
    listener: experimental.ResolverListener,
    options: ChannelOptions,
  ) {
    this.#agent = agent;
    this.#target = path;
    this.#listener = listener;
    this.#config = { ok: true, value: withRoundRobin(options["grpc.service_config"]) };
  }

  /** The watch tells of each change unasked, so this matters only at first, after `destroy` and after a failure. */
  updateResolution(): void {
    if (this.#watching) return;
    const watching = (this.#watching = new AbortController());
    this.#follow(watching.signal).catch((error: unknown) => {
      if (watching.signal.aborted) return;
      this.#watching = undefined;
      this.#fail(messageOf(error));
    });
  }

  destroy(): void {
    this.#watching?.abort();
    this.#watching = undefined;
  }

  async #follow(signal: AbortSignal): Promise<void> {
    const { host = "", port } = experimental.splitHostPort(this.#target) ?? {};
    const { domain } = this.#agent;
    // grpc-js leaves the slashes of `consul://name` in the path, where they would become part of the service's name.
    const name = host.includes("/") ? undefined : parseServiceName(host, domain);
    if (!name) throw new Error(`expected a name such as api.service.${domain}, after three slashes`);
    const { service, scope } = name;
    const options = { ...scope, worstStatus: "warning" as const, signal };
    // A watch waits for Consul without end, and calls would wait with it. This fails if there is no first answer.
    await this.#agent.discover(service, options);
    for await (const { instances } of this.#agent.watch(service, options)) {
      if (signal.aborted) return;
      const endpoints = instances.flatMap((instance) => endpointOf(instance, name, port));
      if (endpoints.length > 0) this.#listener({ ok: true, value: endpoints }, {}, this.#config, "");
      else this.#fail("it has no healthy instance");
    }
  }

  #fail(reason: string): void {
    const details = `cannot resolve ${this.#target}: ${reason}`;
    const error = { code: status.UNAVAILABLE, details, metadata: new Metadata() };
    // Both are needed: round robin keeps its instances after an error, and makes calls wait after an empty list.
    this.#listener({ ok: true, value: [] }, {}, this.#config, details);
    this.#listener({ ok: false, error }, {}, this.#config, "");
  }
}

function endpointOf(
  instance: Instance,
  { portName }: ServiceName,
  fixedPort?: number,
): experimental.Endpoint[] {
  const port = fixedPort ?? (portName ? namedPort(instance, portName) : instance.port);
  return port > 0 ? [{ addresses: [{ host: instance.address, port }] }] : [];
}

/** By default grpc-js sends every call to the first instance. A resolver's config replaces the client's, so we start from that. */
function withRoundRobin(clientsConfig: string | undefined): ServiceConfig {
  const config = validateServiceConfig(JSON.parse(clientsConfig ?? "{}"));
  if (config.loadBalancingConfig.length === 0) config.loadBalancingConfig.push({ round_robin: {} });
  return config;
}
