import type { LocalState } from "../catalog/local-state.js";
import { bytes, decodeAs, struct, text, u32 } from "../codec/msgpack-reader.js";
import { encode } from "../codec/msgpack.js";
import type { Caller } from "../rpc/caller.js";
import type { Context } from "../runtime/context.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { compilePattern, withMatchTimeout } from "../runtime/pattern.js";
import { Topic } from "../runtime/topic.js";

/** As many as Consul keeps. */
const MAX_KEPT_EVENTS = 256;
const PREFIX = "consul:event:";
/** `consul exec`, which we never run. */
const REMOTE_EXEC = "_rexec";

const wireEvent = struct({ ID: text, n: text, p: bytes, nf: text, sf: text, tf: text, v: u32 });

/** Each filter is a regular expression. A node that does not match them all ignores the event. */
interface Filters {
  nodeFilter: string;
  serviceFilter: string;
  tagFilter: string;
}

export interface UserEvent extends Filters {
  id: string;
  name: string;
  payload: Buffer;
  version: number;
  /** The Lamport time, which is 0 until gossip brings the event back. */
  ltime: number | bigint;
}

export interface EventRequest extends Partial<Filters> {
  name: string;
  payload?: Uint8Array;
  datacenter?: string;
  token?: string;
}

/** Consul's user events: fired through a server, which checks the token, and heard through gossip. */
export class UserEvents {
  readonly received = new Topic<UserEvent>();
  readonly #kept: UserEvent[] = [];

  constructor(
    private readonly context: Context,
    private readonly caller: Caller,
    private readonly local: LocalState,
  ) {}

  /** The latest events that were meant for this node, oldest first. */
  list(): readonly UserEvent[] {
    return this.#kept;
  }

  async fire(request: EventRequest, signal?: AbortSignal): Promise<UserEvent> {
    const { name, nodeFilter = "", serviceFilter = "", tagFilter = "" } = request;
    const refuse = (problem: string): TsagentError => new TsagentError("INVALID_ARGUMENT", problem);
    if (!name || typeof name !== "string") throw refuse("User event missing name");
    if (tagFilter && !serviceFilter) throw refuse("Cannot provide tag filter without service filter");
    for (const [subject, filter] of Object.entries({
      node: nodeFilter,
      service: serviceFilter,
      tag: tagFilter,
    })) {
      try {
        compilePattern(filter);
      } catch (error) {
        throw refuse(`Invalid ${subject} filter: ${messageOf(error)}`);
      }
    }

    const id = process.getBuiltinModule("node:crypto").randomUUID();
    const payload = Buffer.from(request.payload ?? []);
    // Empty fields are left out, because the whole event must fit Serf's 512 bytes.
    const Payload = encode({
      ID: id,
      n: name,
      p: payload.length > 0 ? payload : undefined,
      nf: nodeFilter || undefined,
      sf: serviceFilter || undefined,
      tf: tagFilter || undefined,
      v: 1,
    });
    const args = {
      Name: name,
      Payload,
      AllowStale: true,
      Datacenter: request.datacenter,
      Token: request.token,
    };
    await this.caller.call("Internal.EventFire", args, { signal });
    return { id, name, payload, nodeFilter, serviceFilter, tagFilter, version: 1, ltime: 0 };
  }

  /** Takes any Serf event, and ignores those that are not users'. */
  receive({ name, payload, ltime }: { name: string; payload: Buffer; ltime: number | bigint }): void {
    if (!name.startsWith(PREFIX)) return;
    let event: UserEvent;
    try {
      const { ID, n, p, nf, sf, tf, v } = decodeAs(wireEvent, payload).value;
      const filters = { nodeFilter: nf, serviceFilter: sf, tagFilter: tf };
      if (n === REMOTE_EXEC || !this.#matches(filters)) return;
      event = { id: ID, name: n, payload: Buffer.from(p), ...filters, version: v, ltime };
    } catch (error) {
      this.context.counters.add("user_events_dropped");
      this.context.log.debug({ event: name, reason: messageOf(error) }, "dropped a user event");
      return;
    }
    if (this.#kept.push(event) > MAX_KEPT_EVENTS) this.#kept.shift();
    this.received.emit(event);
  }

  #matches({ nodeFilter, serviceFilter, tagFilter }: Filters): boolean {
    if (!nodeFilter && !serviceFilter) return true;
    const [node, service, tag] = [
      compilePattern(nodeFilter),
      compilePattern(serviceFilter),
      compilePattern(tagFilter),
    ];
    const offersService = (): boolean =>
      [...this.local.services.values()].some(
        // Consul matches the ID here, not the name.
        ({ entry }) => service.test(entry.ID) && (!tagFilter || entry.Tags.some((each) => tag.test(each))),
      );
    return withMatchTimeout(() => node.test(this.local.node.Node) && (!serviceFilter || offersService()));
  }
}
