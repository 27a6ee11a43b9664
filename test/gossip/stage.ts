import { Membership, type MembershipOptions } from "../../src/agent/membership/membership.js";
import { Envelope } from "../../src/gossip/wire/envelope.js";
import { Keyring } from "../../src/gossip/wire/keyring.js";
import { userMessage } from "../../src/gossip/wire/messages.js";
import { unpackPacket } from "../../src/gossip/wire/packet.js";
import { serfMessages } from "../../src/gossip/wire/serf-messages.js";
import { decodeStream } from "../../src/gossip/wire/stream.js";
import { createContext } from "../../src/runtime/context.js";
import { Counters } from "../../src/runtime/counters.js";
import { Network, PORT, type Protocol } from "../sim/network.js";
import { ModelServer } from "../sim/server.js";
import { seededRandom } from "../support/context.js";
import { noPause, rethrow } from "./vectors.js";

const [SERVER_IP, AGENT_IP] = ["192.0.2.1", "192.0.2.200"];
/** The two test keys, by the names that transcripts give them. */
export const KEYS = {
  old: Buffer.alloc(16, 1).toString("base64"),
  new: Buffer.alloc(16, 2).toString("base64"),
};

/** One agent and one model server, with a transcript of all that passes between them but routine probes. */
export class Stage {
  lines: string[] = [];
  readonly network = new Network(seededRandom(1));
  readonly host = this.network.addHost(AGENT_IP);
  readonly counters = new Counters();
  server!: ModelServer;
  membership!: Membership;
  #repeats = new Set<string>();

  static async open(options: Partial<MembershipOptions> = {}) {
    const stage = new Stage();
    const { network } = stage;
    network.maxDelayMs = 0;
    const { host, counters } = stage;
    const serverHost = network.addHost(SERVER_IP);
    const contextOn = ({ clock }) => createContext({ clock, random: network.random });
    stage.server = new ModelServer(contextOn(serverHost), serverHost, "server", {
      keys: [...(options.keys ?? [])],
    });
    stage.server.found();
    const defaults = {
      node: "agent",
      nodeId: "0".repeat(36),
      datacenter: "dc1",
      bind: AGENT_IP,
      join: [SERVER_IP],
    };
    stage.membership = await Membership.open(
      { ...contextOn(host), counters },
      { ...defaults, ...options },
      { transport: host },
    );

    network.tap = (...sent) => void stage.#record(...sent);
    stage.membership.stateChanged.on(({ phase }) => stage.lines.push(`  agent is ${phase}`));
    stage.membership.refuted.on(() => stage.lines.push("  agent knows that the pool had dropped it"));
    stage.server.pool.members.events.on(({ type }) => stage.lines.push(`  server sees ${type}`));
    return stage;
  }

  get transcript() {
    return `${this.lines.join("\n").trim()}\n`;
  }

  async step(title: string, act: () => unknown, ms = 1_000) {
    this.lines.push(`\n${title}`);
    this.#repeats.clear();
    act();
    await this.network.run(ms);
  }

  async joinQuietly() {
    await this.step("", () => this.membership.start(), 10_000);
    this.lines = [];
  }

  serverSends(title: string, message: Buffer) {
    return this.step(title, () => this.server.pool.messenger.send({ host: AGENT_IP, port: PORT }, message));
  }

  serverSays(serfMessage: Buffer, title = "") {
    return this.serverSends(title, userMessage(serfMessage));
  }

  async #record(from: string, _to: string, protocol: Protocol, bytes: Buffer) {
    const { lines } = this;
    const { envelope, keyName } = openerOf(protocol, bytes);
    const route = `  ${from === AGENT_IP ? "agent -> server" : "server -> agent"} ${protocol}${keyName}`;
    if (protocol === "tcp") {
      const at = lines.push("") - 1;
      lines[at] = `${route}: ${describe(await decodeStream(envelope.openFrame(bytes), noPause, rethrow))}`;
      return;
    }
    // A retransmission shows only the first time.
    const news = unpackPacket(envelope.openPacket(bytes), rethrow)
      .filter(({ kind }) => kind !== "ping" && kind !== "ack")
      .map(describe)
      .filter((text) => !this.#repeats.has(route + text) && this.#repeats.add(route + text));
    if (news.length > 0) lines.push(`${route}: ${news.join(", ")}`);
  }
}

function openerOf(protocol: Protocol, bytes: Buffer) {
  for (const [name, key] of Object.entries(KEYS)) {
    const envelope = new Envelope({ keyring: new Keyring([key]) });
    try {
      envelope[protocol === "udp" ? "openPacket" : "openFrame"](bytes);
      return { envelope, keyName: ` (${name} key)` };
    } catch {
      // Not that key.
    }
  }
  return { envelope: new Envelope(), keyName: "" };
}

function describe(message): string {
  if (message.kind === "pushPull") {
    const records = message.state.records.map(
      ({ node, state, incarnation }) => `${node.name} ${state} #${incarnation}`,
    );
    return `${message.state.join ? "join" : "push/pull"} [${records.join(", ")}]`;
  }
  const { kind, body } = message.kind === "user" ? serfMessages.decode(message.payload) : message;
  if (kind === "join" || kind === "leave") return `${kind} intent ${body.Node} @${body.LTime}`;
  if (kind === "query") return `query ${body.Name}`;
  if (kind === "queryResponse" && body.Payload.length > 0) {
    const answer = serfMessages.decode(body.Payload);
    if (answer.kind === "conflictResponse") return `queryResponse ${answer.body.Name} is listed`;
    const { Result, Message } = answer.body as { Result; Message };
    return `queryResponse ${Result ? "done" : `refused: ${Message}`}`;
  }
  if (kind === "dead" && body.From === body.Node) return `left ${body.Node} #${body.Incarnation}`;
  return "Incarnation" in body ? `${kind} ${body.Node} #${body.Incarnation}` : kind;
}
