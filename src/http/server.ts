import type { Server } from "node:http";
import type { Socket } from "node:net";
import type { Server as TlsServer } from "node:tls";
import type { Agent } from "../agent/agent.js";
import { isLoopback } from "../runtime/address.js";
import type { Cancel } from "../runtime/clock.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { Topic } from "../runtime/topic.js";
import { sleep } from "../runtime/wait.js";
import { ReadCache } from "./reads/cache.js";
import { Dispatcher } from "./serving/dispatch.js";
import { Feeds } from "./reads/feeds.js";
import { loadHttps } from "./serving/https.js";
import { Connections, createListener, listen } from "./serving/listen.js";
import type { HttpHooks, HttpListener, HttpOptions, HttpServer } from "./options.js";
import { OwnWrites } from "./reads/own-writes.js";
import type { Api } from "./route.js";
import { resolveHttpSettings } from "./serving/settings.js";

const DEFAULT_LISTENERS: HttpListener[] = [{ host: "127.0.0.1", port: 8500 }];
/** How long `close` lets the requests in progress finish, and how often it looks. */
const CLOSE_GRACE_MS = 100;
const CLOSE_POLL_MS = 2;

/** Serves Consul's HTTP API for `agent`. If a listener cannot be opened, none stays open. */
export async function startHttp(
  agent: Agent,
  options: HttpOptions = {},
  hooks: HttpHooks = {},
): Promise<HttpServer> {
  const { clock, counters, log } = agent.context;
  const { listeners = DEFAULT_LISTENERS } = options;
  const api: Api = {
    agent,
    hooks,
    ...resolveHttpSettings(options),
    cache: new ReadCache(agent),
    ownWrites: new OwnWrites(clock, agent.local.backlog),
    feeds: new Feeds(agent.context),
    closing: new Topic(),
    addresses: [],
  };
  const dispatcher = new Dispatcher(api);
  const connections = new Connections();
  const servers = new Map<Server, HttpListener>();
  const { tls, autoConfig } = agent.settings;
  const issuer = tls?.autoEncrypt || autoConfig ? agent.servers.tls : undefined;
  const https = listeners.some(({ secure }) => secure) ? await loadHttps(options.tls, issuer) : undefined;

  let unfollowFiles: Cancel | undefined;
  let unfollowIssuer: Cancel | undefined;

  async function close(): Promise<void> {
    unfollowFiles?.();
    unfollowIssuer?.();
    const closed = [...servers.keys()].map((server) => new Promise((resolve) => server.close(resolve)));
    api.closing.emit();
    api.feeds.endAll();
    const deadline = clock.now() + CLOSE_GRACE_MS;
    while (dispatcher.inProgress > 0 && clock.now() < deadline) await sleep(clock, CLOSE_POLL_MS);
    connections.destroyAll();
    await Promise.all(closed);
  }

  async function reload(next: HttpOptions): Promise<void> {
    const accepted = resolveHttpSettings(next);
    if (https) await readCertificates(next);
    Object.assign(api, accepted);
    followCertificates(next);
  }

  function followCertificates(current: HttpOptions): void {
    unfollowFiles?.();
    if (!https || !current.tls) return;
    const read = (): Promise<void> => readCertificates(current);
    unfollowFiles = agent.credentialFiles.followCertificates("the HTTPS certificates", current.tls, read);
  }

  async function useIssued(): Promise<void> {
    await readCertificates(api.options).catch((error: unknown) =>
      log.warn({ reason: messageOf(error) }, "HTTPS cannot use the certificate that the servers issued"),
    );
  }

  async function readCertificates({ tls }: HttpOptions): Promise<void> {
    const renewed = await loadHttps(tls, issuer);
    if (renewed.verifyIncoming !== https?.verifyIncoming) {
      throw new TsagentError("INVALID_CONFIG", "changing verify_incoming for HTTPS needs a restart");
    }
    for (const [server, { secure }] of servers) {
      if (secure) (server as unknown as TlsServer).setSecureContext(renewed.context);
    }
  }

  try {
    for (const listener of listeners) {
      const server = createListener(listener.secure ? https : undefined, options, (message, response) => {
        void dispatcher.serve(message, response);
      });
      servers.set(server, listener);
      server.on("drop", () => counters.add("http_connections_refused"));
      server.on("connection", (socket: Socket) => {
        if (connections.admit(socket, api.options.maxConnectionsPerClient)) return;
        counters.add("http_connections_refused");
        socket.destroy();
      });
      const address = await listen(server, listener);
      server.on("error", (error) =>
        log.warn({ address, reason: error.message }, "cannot accept an HTTP connection"),
      );
      api.addresses.push(address);
      const isGuarded = agent.authorizer.enabled || (listener.secure && https?.verifyIncoming);
      if (!isGuarded && isExposed(server)) warnOfExposure(agent, address);
    }
  } catch (error) {
    await close();
    throw error;
  }
  followCertificates(options);
  if (https && issuer) {
    unfollowIssuer = issuer.changed.on(() => void useIssued());
    // One may have been issued while the listeners opened.
    await useIssued();
  }
  return { addresses: api.addresses, reload, close };
}

function isExposed(server: Server): boolean {
  const bound = server.address()!;
  return typeof bound !== "string" && !isLoopback(bound.address);
}

function warnOfExposure({ context, settings }: Agent, address: string): void {
  const reach =
    settings.scriptChecks === "all" ? "run commands on this machine" : "change this node, the catalog and KV";
  context.log.warn(
    { address },
    `the HTTP API is open to the network without ACLs: whoever reaches it can ${reach}`,
  );
}
