// The sizes that need a real server: local services, instances in a reply, and open watches.
import { Resolver } from "node:dns/promises";
import { HttpConnection, indexOf } from "../lib/http-client.js";
import { nameAt, type Server, startServers, until } from "../lib/peers.js";
import { Peer, steadyCosts } from "./peer.js";
import { type Figures, Subject } from "./subject.js";

const MAX_TXN_OPERATIONS = 60;
const FLIPS = 150;
const LOOKUPS = 9;
const WAKE_UPS = 150;
/** The same at both sizes. V8 compiles this path during its first few thousand runs, which doubles their cost. */
const WARM_UP_WATCHES = 5_000;
const TIMED_WATCHES = 2_000;

type Measure = (size: number, subject: Subject, server: HttpConnection) => Promise<Figures>;

const withServer = (measure: Measure) => async (size: number) => {
  const [{ ip, child }] = (await startServers(1, { performance: { raft_multiplier: 1 } })) as [Server];
  const subject = await Subject.start({ ip, child }, { limits: { http_max_conns_per_client: 2 * size } });
  const server = await HttpConnection.open(ip);
  const figures = await measure(size, subject, server);
  server.close();
  await Promise.all([subject.stop(), child.kill()]);
  return figures;
};

async function transact(server: HttpConnection, operations: object[]): Promise<void> {
  for (let at = 0; at < operations.length; at += MAX_TXN_OPERATIONS)
    await server.request("PUT", "/v1/txn", operations.slice(at, at + MAX_TXN_OPERATIONS));
}

async function listAt(connection: HttpConnection, path: string): Promise<unknown[]> {
  return JSON.parse((await connection.request("GET", path)).body) as unknown[];
}

export const measureServices = withServer(async (size, subject, server) => {
  const heapBefore = await subject.heapMb();
  const registerMs = await subject.cpuMsOf(async () => {
    for (let index = 0; index < size; index++) await subject.register(`service-${index}`);
    const checks = (): Promise<unknown[]> => listAt(server, `/v1/health/node/${nameAt(subject.ip)}`);
    await until("all are in the catalog", async () => (await checks()).length === size + 2, 100);
  });
  const heapMb = (await subject.heapMb()) - heapBefore;
  const flipMs = await subject.cpuMsEach(FLIPS, async (index) => {
    const [verb, status] = index % 2 === 0 ? ["fail", "critical"] : ["pass", "passing"];
    await subject.http.request("PUT", `/v1/agent/check/${verb}/service:service-0`);
    const listed = async (): Promise<string> =>
      (await server.request("GET", "/v1/health/checks/service-0")).body;
    await until(
      "the flip is in the catalog",
      async () => (await listed()).includes(`"Status":"${status}"`),
      1,
    );
  });
  return [
    ["Registering them all, CPU ms", "linear", registerMs],
    ["Memory held, MB", "linear", heapMb],
    ["One status flip, through to the catalog, CPU µs", "flat", 1000 * flipMs],
    ...(await steadyCosts(subject)),
  ];
});

export const measureInstances = withServer(async (size, subject, server) => {
  const operations = Array.from({ length: size }, (_, index) => {
    const Node = `host-${index}`;
    return [
      { Node: { Verb: "set", Node: { Node, Address: `127.1.${index >> 8}.${index & 0xff}` } } },
      { Service: { Verb: "set", Node, Service: { ID: "web", Service: "web", Port: 80, Tags: ["a", "b"] } } },
      {
        Check: {
          Verb: "set",
          Check: { Node, CheckID: "web", Name: "web", ServiceID: "web", Status: "passing" },
        },
      },
    ];
  });
  await transact(server, operations.flat());
  const path = "/v1/health/service/web";
  if ((await listAt(subject.http, path)).length !== size) throw new Error("the reply lacks instances");
  const lookupMs = await subject.cpuMsEach(LOOKUPS, () => subject.http.request("GET", path));
  // Before the DNS queries, which would open the stream that a cached reply shares.
  const heapBefore = await subject.heapMb();
  await subject.http.request("GET", `${path}?cached`);
  const cachedMb = (await subject.heapMb()) - heapBefore;
  const dns = new Resolver({ timeout: 30_000, tries: 1 });
  dns.setServers([`${subject.ip}:8600`]);
  const query = (): Promise<unknown> => dns.resolve4("web.service.consul");
  const dnsMs = await subject.cpuMsEach(LOOKUPS, query);
  const peer = await Peer.open(subject);
  const slowestAck = await peer.slowestAckFigure("such queries", 3, query);
  await peer.sockets.close();
  return [
    ["One uncached HTTP lookup, CPU ms", "linear", lookupMs],
    ["One DNS query, CPU ms", "linear", dnsMs],
    slowestAck,
    ["Memory held by a cached reply, MB", "linear", cachedMb],
    ...(await steadyCosts(subject)),
  ];
});

export const measureWatches = withServer(async (size, subject, server) => {
  const keys = Array.from({ length: size }, (_, index) => `key-${index}`);
  let version = 0;
  const changeAll = (): Promise<void> => {
    const Value = btoa(String(++version));
    return transact(
      server,
      keys.map((Key) => ({ KV: { Verb: "set", Key, Value } })),
    );
  };
  let answers: Promise<void>[] = [];
  const openAll = async (): Promise<void> => {
    const index = indexOf((await server.request("GET", `/v1/kv/${keys.at(-1)}`)).head);
    const next = String(version + 1);
    const watch = async (connection: HttpConnection, key: string): Promise<void> => {
      const { body } = await connection.request("GET", `/v1/kv/${key}?raw&index=${index}`);
      if (body !== next) throw new Error(`the watch on ${key} ended early`);
      connection.close();
    };
    answers = [];
    for (const key of keys) answers.push(watch(await HttpConnection.open(subject.ip), key));
    await subject.http.request("GET", "/v1/status/leader");
  };
  const wakeAll = (): Promise<unknown> => Promise.all([changeAll(), ...answers]);

  await changeAll();
  const heapBefore = await subject.heapMb();
  await subject.cpuMsOf(openAll);
  const heapMb = (await subject.heapMb()) - heapBefore;
  await server.request("PUT", "/v1/kv/busy", {});
  let busyIndex = indexOf((await server.request("GET", "/v1/kv/busy")).head);
  const wakeMs = await subject.cpuMsEach(WAKE_UPS, async (round) => {
    const woken = subject.http.request("GET", `/v1/kv/busy?index=${busyIndex}`);
    await server.request("PUT", "/v1/kv/busy", { round });
    busyIndex = indexOf((await woken).head);
  });
  const steady = await steadyCosts(subject);
  await wakeAll();

  for (let woken = 0; woken < WARM_UP_WATCHES; woken += size) await openAll().then(wakeAll);
  const cycles = TIMED_WATCHES / size;
  let [openMs, wakeAllMs] = [0, 0];
  for (let cycle = 0; cycle < cycles; cycle++) {
    openMs += (await subject.cpuMsOf(openAll)) / cycles;
    wakeAllMs += (await subject.cpuMsOf(wakeAll)) / cycles;
  }
  return [
    ["Opening them all, CPU ms", "linear", openMs],
    ["Memory held, MB", "linear", heapMb],
    ["Waking them all, CPU ms", "linear", wakeAllMs],
    ["Waking one more, CPU µs", "flat", 1000 * wakeMs],
    ...steady,
  ];
});
