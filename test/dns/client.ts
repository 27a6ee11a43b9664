import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { decode, type DecodedPacket, encode, type Packet, RECURSION_DESIRED, streamEncode } from "dns-packet";
import { unframe } from "../../src/dns/wire/stream.js";
import type { Endpoint } from "../../src/runtime/address.js";
import { newIp } from "../support/addresses.js";
import { defer } from "../support/cleanup.js";

export interface AskOptions {
  tcp?: boolean;
  /** The UDP size to offer. */
  edns?: number;
  /** `ip/prefix` */
  subnet?: string;
}

export function queryPacket(name: string, type = "A", { edns, subnet }: AskOptions = {}) {
  const [ip, prefix] = subnet?.split("/") ?? [];
  const options = subnet ? [{ code: 8, ip, sourcePrefixLength: Number(prefix) }] : [];
  const additionals = edns ? [{ type: "OPT", name: ".", udpPayloadSize: edns, options }] : [];
  return encode({
    type: "query",
    id: 0xbeef,
    flags: RECURSION_DESIRED,
    questions: [{ name, type }],
    additionals,
  });
}

/** Sends one packet, and gives the bytes of the reply. */
export async function exchange(server: Endpoint, packet: Buffer, tcp = false): Promise<Buffer> {
  const signal = AbortSignal.timeout(45_000);
  if (tcp) {
    const socket = connect({ ...server, signal });
    socket.write(Buffer.concat([Buffer.of(packet.length >> 8, packet.length), packet]));
    for await (const reply of unframe(socket)) return reply;
    throw new Error("the server hung up");
  }
  const socket = createSocket(server.host.includes(":") ? "udp6" : "udp4");
  socket.connect(server.port, server.host, () => socket.send(packet));
  return once(socket, "message", { signal })
    .then(([reply]) => reply)
    .finally(() => socket.close());
}

/** One line per record, much as dig prints it. */
export function show({ name, type, ttl, data }) {
  const text = {
    SRV: () => `${data.priority} ${data.weight} ${data.port} ${data.target}`,
    SOA: () => `${data.mname} ${data.rname} ${data.refresh} ${data.retry} ${data.expire} ${data.minimum}`,
    TXT: () => data.join("|"),
  }[type];
  return `${name} ${ttl} ${type} ${text?.() ?? data}`;
}

/** A reply as dns-packet reads it, which makes that package the judge of our encoder. */
export function describeReply(bytes: Buffer) {
  const reply = decode(bytes);
  if (decode.bytes !== bytes.length) throw new Error("the reply has bytes left over");
  return {
    rcode: reply.rcode as string,
    flags: ["aa", "tc", "rd", "ra"].filter((flag) => reply[`flag_${flag}`]).join(" "),
    question: reply.questions[0]?.name,
    answers: reply.answers.map(show) as string[],
    authority: reply.authorities.map(show) as string[],
    extras: reply.additionals.filter(({ type }) => type !== "OPT").map(show) as string[],
    opt: reply.additionals.find(({ type }) => type === "OPT"),
    size: bytes.length,
  };
}

export async function ask(server: Endpoint, name: string, type = "A", options: AskOptions = {}) {
  return describeReply(await exchange(server, queryPacket(name, type, options), options.tcp));
}

/** A recursor on loopback. `answer` gives the parts of the reply, or nothing to stay silent. */
export async function startRecursor(answer: (question, network: string) => Packet | undefined) {
  const endpoint = { host: newIp(), port: 5353 };
  const asked: string[] = [];
  const replyTo = ({ id, questions }: DecodedPacket, network: string) => {
    asked.push(`${network} ${questions[0].type} ${questions[0].name}`);
    const parts = answer(questions[0], network);
    return parts && ({ type: "response", id, questions, ...parts } as const);
  };
  const udp = createSocket("udp4", (packet, from) => {
    const reply = replyTo(decode(packet), "udp");
    if (reply) udp.send(encode(reply), from.port, from.address);
  });
  const tcp = createServer((socket) => {
    socket.on("error", () => {});
    socket.on("data", (framed) => {
      const reply = replyTo(decode(framed.subarray(2)), "tcp");
      if (reply) socket.write(streamEncode(reply));
    });
  });
  await Promise.all([
    once(udp.bind(endpoint.port, endpoint.host), "listening"),
    once(tcp.listen(endpoint), "listening"),
  ]);
  defer(() => [udp.close(), tcp.close()]);
  return { address: `${endpoint.host}:${endpoint.port}`, asked };
}
