import { chownSync, rmSync, writeFileSync } from "node:fs";
import { Agent } from "../agent/agent.js";
import type { Loaded } from "../config/load.js";
import type { DnsServer } from "../dns/options.js";
import type { HttpServer } from "../http/options.js";
import { formatEndpoint } from "../runtime/address.js";
import type { Cancel } from "../runtime/clock.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { onFileChange } from "../runtime/file-changes.js";
import type { Logger } from "../runtime/logger.js";
import { SerialQueue } from "../runtime/serial-queue.js";
import { explain } from "../runtime/setting-error.js";
import { asFlag } from "./agent-flags.js";
import { withAwsSource } from "./aws-source.js";
import { checkSettings, needingRestart } from "./check-settings.js";
import { Log } from "./log.js";
import type { StandardStream } from "./standard-streams.js";
import type { WatchRunner } from "./watches/runner.js";

export interface HostOptions {
  logTo: StandardStream;
  /** Called before the agent can have joined, and so before it writes to the catalog. */
  prepare?: (agent: Agent) => void;
  /** What `PUT agent/leave` does. Default: the agent leaves, and `ended` settles. */
  leave?: () => Promise<void>;
}

/** An agent with what the command line puts around it: a log, HTTP, DNS, watches and reloading. */
export class Host {
  readonly agent: Agent;
  readonly log: Logger;
  /** Settles when the agent has stopped, or with the reason when it has given up joining. */
  readonly ended: Promise<Error | undefined>;
  settings: Loaded;
  readonly #initial: Loaded;
  readonly #load: () => Promise<Loaded>;
  readonly #output: Log;
  /** The start, and then each reload. */
  readonly #changes = new SerialQueue();
  #removePidFile: Cancel | undefined;
  #http: HttpServer | undefined;
  #dns: DnsServer | undefined;
  #watches: WatchRunner | undefined;
  #unwatchFiles: Cancel | undefined;
  #unfollowWatchToken: Cancel | undefined;
  #stopping: Promise<void> | undefined;

  /** `load` is called again for each reload. Installs no signal handlers and never ends the process. */
  static async start(load: () => Promise<Loaded>, options: HostOptions): Promise<Host> {
    const settings = await load();
    await checkSettings(settings);
    const output = await Log.open(settings.log, options.logTo);
    logNotices(output.logger, settings);
    const agent = await Agent.start(await withAwsSource(settings.agent), {
      log: output.logger,
      counters: output.counters,
      nameSetting: asFlag,
    });
    options.prepare?.(agent);
    const host = new Host(agent, output, settings, load);
    try {
      await host.#changes.run(() => host.#open(options));
    } catch (error) {
      await host.stop({ leave: true });
      throw error;
    }
    return host;
  }

  private constructor(agent: Agent, output: Log, settings: Loaded, load: () => Promise<Loaded>) {
    this.agent = agent;
    this.log = output.logger;
    this.settings = settings;
    this.#load = load;
    this.#output = output;
    this.ended = agent.stopped;
    this.#initial = settings;
  }

  /** Rereads the configuration. On a fault it logs and rejects, and the old configuration stays. */
  reload(): Promise<void> {
    return this.#changes
      .run(() => this.#reload())
      .catch((error: unknown) => {
        this.log.error({ reason: explain(error, asFlag) }, "reload failed, so the old configuration stays");
        throw error;
      });
  }

  stop({ leave }: { leave: boolean }): Promise<void> {
    this.#stopping ??= this.#stop(leave);
    return this.#stopping;
  }

  async #open({ leave }: HostOptions): Promise<void> {
    const { http, dns, pidFile, socketOwner, autoReload } = this.settings;
    const dnsAddresses = (): string[] => this.#dns?.addresses.map(formatEndpoint) ?? [];
    if (dns) {
      const { startDns } = await import("../dns/server.js");
      this.#dns = await startDns(this.agent, dns);
    }
    if (http) {
      const { startHttp } = await import("../http/server.js");
      this.#http = await startHttp(this.agent, http, {
        leave,
        reload: () => this.reload(),
        subscribeToLog: (wanted, write) => this.#output.subscribe({ ...wanted, write }),
        dnsAddresses: () => dnsAddresses().flatMap((address) => [`tcp://${address}`, `udp://${address}`]),
      });
    }
    for (const listener of http?.listeners ?? []) {
      if (socketOwner && "path" in listener)
        forKey("unix_sockets", () => chownSync(listener.path, socketOwner.uid, socketOwner.gid));
    }
    if (pidFile) {
      forKey("pid_file", () => writeFileSync(pidFile, String(process.pid)));
      this.#removePidFile = () => forKey("pid_file", () => rmSync(pidFile, { force: true }));
    }
    await this.#runWatches();
    if (autoReload) this.#reloadOnChange();
    const addresses = { http: this.#http?.addresses.join(), dns: dnsAddresses().join() || undefined };
    this.log.info(addresses, "agent running");
  }

  async #runWatches(): Promise<void> {
    const { watches } = this.settings;
    if (watches.length > 0) {
      const { WatchRunner } = await import("./watches/runner.js");
      this.#watches ??= new WatchRunner(this.agent);
    }
    if (this.#stopping || !this.#watches) return;
    this.#watches.replace(watches);
    this.#followWatchToken();
  }

  #followWatchToken(): void {
    const { watchTokenFile: file } = this.settings;
    this.#unfollowWatchToken?.();
    if (!file) return;
    let lent = file.value;
    this.#unfollowWatchToken = this.agent.credentialFiles.followToken("the watches' token", file, (token) => {
      const watches = this.settings.watches.map((watch) =>
        watch.token === lent ? { ...watch, token } : watch,
      );
      lent = token;
      this.settings = { ...this.settings, watches };
      this.#watches?.replace(watches);
    });
  }

  #reloadOnChange(): void {
    const reload = (): void => void this.reload().catch(() => {}); // It has been logged.
    this.#unwatchFiles = onFileChange(this.agent.context.clock, () => this.settings.paths, reload);
  }

  async #reload(): Promise<void> {
    if (this.#stopping) throw new TsagentError("CLOSED", "the agent is stopping");
    const before = this.settings;
    const next = await this.#load();
    await checkSettings(next);
    if (next.http) await this.#http?.reload(next.http);
    try {
      await this.agent.reload(next.agent);
    } catch (error) {
      if (before.http) await this.#http?.reload(before.http);
      throw error;
    }
    if (next.dns) this.#dns?.reload(next.dns);
    this.#output.setLevel(next.log.level);
    this.settings = next;
    await this.#runWatches();
    logNotices(this.log, next);
    const unapplied = needingRestart(this.#initial, next);
    if (unapplied.length > 0) this.log.warn({ settings: unapplied.join() }, "these changes need a restart");
    this.log.info({}, "configuration reloaded");
  }

  async #stop(leave: boolean): Promise<void> {
    this.#unwatchFiles?.();
    this.#unfollowWatchToken?.();
    this.#watches?.close();
    await (leave ? this.agent.leave() : this.agent.close());
    await Promise.all([this.#http?.close(), this.#dns?.close()]);
    this.#removePidFile?.();
  }
}

function forKey(key: string, act: () => void): void {
  try {
    act();
  } catch (error) {
    throw new TsagentError("INVALID_CONFIG", `${key}: ${messageOf(error)}`);
  }
}

function logNotices(log: Logger, { ignoredKeys, skippedFiles }: Loaded): void {
  if (ignoredKeys.length > 0)
    log.info({ keys: ignoredKeys.join() }, "ignoring settings that tsagent does not use");
  for (const file of skippedFiles) log.warn(file, "skipping a config file");
}
