import type { LoginGate } from "../acl/login/gate.js";
import type { Tokens } from "../acl/tokens.js";
import { ANONYMOUS } from "../discovery/freshness/token-audit.js";
import type { Upstream } from "../discovery/upstream.js";
import type { Caller, CallOptions, Server } from "../rpc/caller.js";
import { RpcClient } from "../rpc/client.js";
import { type ArgsOf, type Method, type ReplyOf, withOptions } from "../rpc/methods.js";
import { RateLimit } from "../rpc/rate-limit.js";
import type { Dial } from "../rpc/server-pool.js";
import type { StreamClient } from "../rpc/stream/client.js";
import type { AutoEncrypt } from "../rpc/tls/auto-encrypt.js";
import type { TlsCredentials } from "../rpc/tls/credentials.js";
import { isUnspecified } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import { TsagentError } from "../runtime/errors.js";
import type { Topic } from "../runtime/topic.js";
import { ServerRelease } from "./server-release.js";
import type { AgentSettings } from "./settings.js";

/** The way to the servers: RPC with its TLS, and the datacenter and token that a call gets unless it names its own. */
export class ServerAccess implements Upstream {
  /**
   * The same without the rate limit, for what keeps this node's health and its answers true: catalog writes, shared
   * watches and their checks. Callers who use the limit up must not be able to hold back bad news.
   */
  readonly unlimited: Upstream;
  readonly release = new ServerRelease();
  /** Only for an agent that logs in. */
  gate: LoginGate | undefined;
  #streams: Promise<StreamClient> | undefined;
  #isClosed = false;

  private constructor(
    readonly rpc: RpcClient,
    readonly tls: TlsCredentials | undefined,
    private readonly autoEncrypt: AutoEncrypt | undefined,
    private readonly caller: Caller,
    readonly datacenter: string,
    private readonly tokens: Tokens,
    private readonly loadStreams: () => Promise<StreamClient>,
    readonly rateLimit: RateLimit,
    /** The IP that connections come from. */
    readonly localAddress: string | undefined,
  ) {
    this.unlimited = {
      datacenter,
      listChanged: this.listChanged,
      list: () => this.list(),
      subscribe: (...request) => this.subscribe(...request),
      call: (method, args, options) => this.#call(method, args, options),
    };
  }

  /** `caller` takes the calls in place of the RPC client, and `dial` gives that its connections in place of the network. */
  static async open(
    context: Context,
    settings: AgentSettings,
    tokens: Tokens,
    { caller, dial }: { caller?: Caller; dial?: Dial } = {},
  ): Promise<ServerAccess> {
    const { bind, datacenter, domain, node, checkServerName } = settings;
    // As in Consul: firewalls and the servers' connection limit then see the address that we are known by.
    const localAddress = bind && !isUnspecified(bind) ? bind : undefined;
    const tls = usesTls(settings)
      ? new (await import("../rpc/tls/credentials.js")).TlsCredentials(context, settings.tls!, {
          datacenter,
          domain,
          node,
          checkServerName,
        })
      : undefined;
    const rpc = new RpcClient(context, { tls, localAddress, datacenter, dial });
    let autoEncrypt: AutoEncrypt | undefined;
    if (tls?.settings.autoEncrypt) {
      const { AutoEncrypt } = await import("../rpc/tls/auto-encrypt.js");
      autoEncrypt = new AutoEncrypt(context, {
        credentials: tls,
        rpc,
        async token() {
          await access.gate?.admit(tokens.forAgent());
          return tokens.forAgent();
        },
        localAddress,
      });
      tokens.changed.on(() => autoEncrypt!.retryNow());
    }
    const loadStreams = async (): Promise<StreamClient> =>
      new (await import("../rpc/stream/client.js")).StreamClient(context, { tls, localAddress });
    const rateLimit = new RateLimit(context, settings);
    const access: ServerAccess = new ServerAccess(
      rpc,
      tls,
      autoEncrypt,
      caller ?? rpc,
      datacenter,
      tokens,
      loadStreams,
      rateLimit,
      localAddress,
    );
    return access;
  }

  get listChanged(): Topic {
    return this.rpc.serversChanged;
  }

  list(): readonly Server[] {
    return this.rpc.servers();
  }

  async subscribe(...request: Parameters<Upstream["subscribe"]>): Promise<void> {
    const [, { token }, , signal] = request;
    if (this.gate) await this.gate.admit(token === ANONYMOUS ? "" : token, signal);
    if (this.#isClosed) throw new TsagentError("CLOSED", "the agent has stopped");
    this.release.demandPeering(request[1].peer);
    return (await (this.#streams ??= this.loadStreams())).subscribe(...request);
  }

  async call<M extends Method>(method: M, args: ArgsOf<M>, options?: CallOptions): Promise<ReplyOf<M>> {
    this.rateLimit.admit();
    return this.#call(method, args, options);
  }

  async #call<M extends Method>(method: M, args: ArgsOf<M>, options?: CallOptions): Promise<ReplyOf<M>> {
    this.release.demandPeering(args.PeerName);
    if (!this.gate) return this.#send(method, args, options);
    return this.gate.call({ call: (...request) => this.#send(...request) }, method, args, options);
  }

  #send<M extends Method>(method: M, args: ArgsOf<M>, options?: CallOptions): Promise<ReplyOf<M>> {
    const filled = withOptions(this.release.adapt(method, args), {
      Datacenter: args.Datacenter || this.datacenter,
      Token: args.Token ?? this.tokens.get("default"),
    });
    return this.caller.call(method, filled, options);
  }

  /** Throws INVALID_CONFIG, and then nothing has changed. */
  reload(settings: AgentSettings): void {
    if (usesTls(settings) !== (this.tls !== undefined)) {
      throw new TsagentError("INVALID_CONFIG", "turning TLS on or off needs a restart");
    }
    this.tls?.reload(settings.tls!);
    this.rateLimit.reconfigure(settings);
  }

  close(): void {
    this.autoEncrypt?.close();
    this.rpc.close();
    this.#isClosed = true;
    void this.#streams?.then((streams) => streams.close());
  }
}

function usesTls({ tls = {} }: AgentSettings): boolean {
  return Object.values(tls).some(Boolean);
}
