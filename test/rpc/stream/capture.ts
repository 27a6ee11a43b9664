// Records what a real server streams, and what it answers to a plain read at the same moments.
// Usage: CONSUL_BIN=<Consul 1.16.4> npx tsx test/rpc/stream/capture.ts
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:http2";
import { startServers, until } from "../../../bench/lib/peers.js";
import { frameMessage, GrpcFrames } from "../../../src/codec/grpc-frames.js";
import { RpcClient } from "../../../src/rpc/client.js";
import { Protocol } from "../../../src/rpc/link.js";
import { openRawSocket } from "../../../src/rpc/raw-socket.js";
import { decodeEvent, encodeSubscription } from "../../../src/rpc/stream/events.js";
import { createContext } from "../../../src/runtime/context.js";

const [{ ip, child }] = await startServers(1, { performance: { raft_multiplier: 1 } });
const server = { name: "server", host: ip, port: 8300, useTls: false };
const rpc = new RpcClient(createContext());
rpc.setServers([server]);
const socket = await openRawSocket(server, Protocol.grpc, {}, AbortSignal.timeout(5_000));
const session = connect("http://consul", { createConnection: () => socket });

async function put(path: string, body) {
  const reply = await fetch(`http://${ip}:8500/v1/${path}`, {
    method: "PUT",
    body: Buffer.isBuffer(body) ? body : JSON.stringify(body),
  });
  if (!reply.ok) throw new Error(await reply.text());
}

const read = () => rpc.call("Health.ServiceNodes", { Datacenter: "dc1", ServiceName: "db" });

function subscribe(index: number) {
  const request = frameMessage(
    encodeSubscription({ service: "db", datacenter: "dc1", token: "anonymous", index }),
  );
  const frames = new GrpcFrames(1e6);
  const messages: Buffer[] = [];
  const stream = session
    .request({
      ":method": "POST",
      ":path": "/subscribe.StateChangeSubscription/Subscribe",
      "content-type": "application/grpc",
      te: "trailers",
    })
    .on("data", (chunk) => messages.push(...frames.push(chunk)))
    .end(request);
  return {
    stream,
    request: request.toString("base64"),
    /** The frames up to the service's present index. */
    async take(name: string, lastType: string) {
      const { Index, Nodes } = await read();
      const isLast = ({ type, index }) => type === lastType && index === Index;
      await until(name, () => messages.map(decodeEvent).some(isLast));
      return {
        name,
        frames: messages.splice(0).map((message) => frameMessage(message).toString("base64")),
        reply: { Index, Nodes },
      };
    },
  };
}

const plain = (Node: string, ID = "db") => ({
  Node,
  Address: "127.0.9.1",
  Service: { ID, Service: "db", Port: 5432 },
});
const rich = {
  ID: "6a1f0c52-3b7e-4d19-9c84-5e2d7f10ab36",
  Node: "Beta",
  Address: "127.0.9.2",
  TaggedAddresses: { lan: "127.0.9.2", wan: "127.0.9.3" },
  NodeMeta: { rack: "r1" },
  Locality: { Region: "north", Zone: "a" },
  Service: {
    ID: "db-1",
    Service: "db",
    Tags: ["Primary", "\ufeffcaf\u00e9 \u{1f600} and some more"],
    Address: "db.test",
    Port: 5432,
    Meta: { version: "16", empty: "" },
    Weights: { Passing: 5, Warning: 0 },
    EnableTagOverride: true,
    TaggedAddresses: { wan: { Address: "127.0.9.4", Port: 15432 } },
    Locality: { Region: "north", Zone: "b" },
    Connect: { Native: true },
  },
  Checks: [
    { CheckID: "Node", Name: "node", Status: "passing" },
    {
      CheckID: "http",
      Name: "http",
      ServiceID: "db-1",
      Status: "warning",
      Output: "slow",
      Notes: "a note",
      Type: "http",
      Definition: {
        HTTP: "http://db.test/",
        Header: { A: ["1", "2"] },
        Method: "POST",
        Interval: "1.5s",
        Timeout: "1s",
      },
    },
  ],
};
for (const instance of [plain("gamma"), rich, plain("alpha", "Z"), plain("alpha", "a")])
  await put("catalog/register", instance);
const snapshot = Buffer.from(await (await fetch(`http://${ip}:8500/v1/snapshot`)).arrayBuffer());

const first = subscribe(0);
const steps = [await first.take("the snapshot", "end of snapshot")];
const changes = {
  "a new instance on a socket": [
    "register",
    { Node: "beta2", Address: "127.0.9.5", Service: { Service: "db", SocketPath: "/run/db" } },
  ],
  "a check that changes": ["register", { ...rich, Checks: [{ ...rich.Checks[1], Status: "critical" }] }],
  "a batch, from a node's check": [
    "register",
    { Node: "alpha", SkipNodeUpdate: true, Check: { CheckID: "disk", Name: "disk" } },
  ],
  "an instance that goes": ["deregister", { Node: "gamma", ServiceID: "db" }],
  "a batch, from a node that goes": ["deregister", { Node: "alpha" }],
};
for (const [name, [verb, body]] of Object.entries(changes)) {
  await put(`catalog/${verb}`, body);
  steps.push(await first.take(name, "changes"));
}
const ending = once(first.stream, "trailers");
await put("snapshot", snapshot);
const [trailers] = await ending;
const afterRestore = await subscribe(steps.at(-1).reply.Index).take(
  "an index that cannot be resumed from",
  "end of snapshot",
);

const fixture = { request: first.request, steps, trailers, afterRestore };
writeFileSync(new URL("../../fixtures/stream-1.16.4.json", import.meta.url), JSON.stringify(fixture));
session.destroy();
rpc.close();
await child.kill();
