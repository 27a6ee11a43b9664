import { randomBytes, randomUUID } from "node:crypto";
import { ownTags } from "../../src/agent/membership/consul-tags.js";
import { STREAM_TIMEOUT_MS } from "../../src/gossip/limits.js";
import { messages } from "../../src/gossip/wire/messages.js";
import { createNode, type GossipNode, nodeToWire } from "../../src/gossip/wire/node.js";
import { encodePoolState, type NodeRecord } from "../../src/gossip/wire/stream.js";
import { formatEndpoint } from "../../src/runtime/address.js";
import { Peer } from "./peer.js";
import { type Figures, Subject } from "./subject.js";

const PUSH_PULLS = 6;

function encodeState(
  peer: Peer,
  nodes: GossipNode[],
  incarnation: number,
  more: readonly NodeRecord[] = [],
): Promise<Buffer> {
  const records = [...nodes.map((node): NodeRecord => ({ node, incarnation, state: "alive" })), ...more];
  const StatusLTimes = new Map(nodes.map(({ name }) => [name, 1n]));
  const serf = { LTime: 2n, StatusLTimes, LeftMembers: [], EventLTime: 1n, Events: [], QueryLTime: 1n };
  return encodePoolState({ join: false, records, serf }, async () => {});
}

/** An encrypted pool of simulated members, which all answer from one real socket. */
export async function measureMembers(size: number): Promise<Figures> {
  const key = randomBytes(32).toString("base64");
  const subject = await Subject.start(undefined, { encrypt: key });
  const peer = await Peer.open(subject, key);
  const nodes = Array.from({ length: size }, () => {
    const identity = {
      node: `app-${randomBytes(6).toString("hex")}`,
      nodeId: randomUUID(),
      datacenter: "dc1",
    };
    return createNode(identity.node, peer.self, ownTags(identity, 0));
  });
  peer.answerStream = async (message) => {
    if (message.kind !== "pushPull") return undefined;
    const joiner = message.state.records.filter(({ node }) => node.name === peer.agent.name);
    return encodeState(peer, nodes, 1, joiner);
  };

  const heapBefore = await subject.heapMb();
  const joinMs = await subject.cpuMsOf(() =>
    subject.http.request("PUT", `/v1/agent/join/${formatEndpoint(peer.self)}`),
  );
  const heapMb = (await subject.heapMb()) - heapBefore;
  const listed = JSON.parse((await subject.http.request("GET", "/v1/agent/members")).body) as unknown[];
  if (listed.length !== size + 1) throw new Error(`the agent lists ${listed.length} members`);
  // The agent's own periodic push/pull would land in one of the figures below, by chance.
  peer.answerStream = async () => undefined;
  const steady = [await subject.heartbeatFigure(), await peer.packetFigure()];

  // The worst case: every record is news. Frames are made beforehand and replies go unread, so that no delay is ours.
  const frames: Buffer[] = [];
  for (let at = 0; at < PUSH_PULLS; at++)
    frames.push(peer.messenger.envelope.sealFrame(await encodeState(peer, nodes, 2 + at)));
  const exchange = async (): Promise<void> => {
    const reply = await peer.sockets.request(peer.agent, frames.shift()!, STREAM_TIMEOUT_MS);
    if (!reply || reply.length < size) throw new Error("the agent did not answer a push/pull with its state");
  };
  const slowestAck = await peer.slowestAckFigure("such push/pulls", PUSH_PULLS / 2, exchange);
  const pushPullMs = await subject.cpuMsEach(frames.length - 1, exchange);

  const news = await peer.packetFigure("a ping with news of a member, and a full ack", (index) => {
    const node = nodes[index % size]!;
    return [messages.encode("alive", { Node: node.name, Incarnation: 100 + index, ...nodeToWire(node) })];
  });
  await Promise.all([subject.stop(), peer.sockets.close()]);
  return [
    ["Joining, CPU ms", "linear", joinMs],
    ["Memory held, MB", "linear", heapMb],
    ["A push/pull in which every record is news, CPU ms", "linear", pushPullMs],
    slowestAck,
    ...steady,
    news,
  ];
}
