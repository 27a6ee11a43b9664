import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT, TSAGENT_BIN } from "../../scripts/lib/paths.js";
import { findNomad } from "../../scripts/lib/peers.js";
import { fileOf } from "../config/samples.js";
import {
  Api,
  eventually,
  type Host,
  Network,
  runProcess,
  spawnProcess,
  startServer,
  tempDir,
} from "../support/index.js";
import { NOMAD_CLIENT } from "./nomad-config.js";

const NOMAD_BIN = await findNomad();
const SLOW = { timeoutMs: 180_000 };

function startNomad(host: Host, role: string) {
  const config = `
    name                 = "machine-${host.ip.split(".")[3]}"
    data_dir             = "${tempDir()}"
    bind_addr            = "${host.ip}"
    disable_update_check = true
    consul { auto_advertise = false, server_auto_join = false, client_auto_join = false }
    ${role}`;
  return spawnProcess(NOMAD_BIN, ["agent", "-config", fileOf("nomad.hcl", config)], { host });
}

test("the example job makes one run of two generators on two machines, and both write the same report", async () => {
  const network = await Network.create();
  const [consulHost, first, second] = await network.addHosts(3);
  const server = await startServer({ host: consulHost });
  const client = NOMAD_CLIENT.replace("client {", `client {\n servers = ["${first.ip}"]`);
  const nomad = startNomad(first, `server { enabled = true, bootstrap_expect = 1 }\n${client}`);
  startNomad(second, client);
  const api = new Api(`http://${first.ip}:4646`, undefined, network.relayPath);
  await nomad.whileRunning(
    async () => expect(await api.get("/v1/nodes")).toMatchObject([{ Status: "ready" }, { Status: "ready" }]),
    SLOW.timeoutMs,
  );

  const flags = JSON.stringify(["--duration", "3s", "--flips", "4", "--max-lag", "1m"]);
  const variables = { join: server.ip, run: "nomad", nodes: 5, tsagent: TSAGENT_BIN, cpu: 500, flags };
  const job = ["job", "run", "-detach", `-address=${api.url}`];
  for (const [name, value] of Object.entries(variables)) job.push("-var", `${name}=${value}`);
  const submitted = await runProcess(NOMAD_BIN, [...job, join(ROOT, "examples/bench/bench.nomad.hcl")], {
    host: first,
  });
  expect(submitted.code, submitted.output).toBe(0);

  const allocations = await eventually(async () => {
    const all = await api.get("/v1/job/tsagent-bench/allocations");
    return all.length === 2 && all.every(({ ClientStatus }) => /complete|failed/.test(ClientStatus)) && all;
  }, SLOW);
  const read = async (path: string, { ID }) =>
    (await api.request("GET", `/v1/client/fs/cat/${ID}?path=alloc/${path}`)).text;
  const logs = await Promise.all(allocations.map((each) => read("logs/bench.stderr.0", each)));
  expect(
    allocations.map(({ ClientStatus }) => ClientStatus),
    logs.join(),
  ).toEqual(["complete", "complete"]);
  expect(new Set(allocations.map(({ NodeID }) => NodeID)).size).toBe(2);
  const reports = await Promise.all(allocations.map((each) => read("report.json", each)));
  expect(reports[1]).toBe(reports[0]);
  expect(JSON.parse(reports[0])).toMatchObject({
    problems: [],
    latencyMs: { joinToPassing: { samples: 5 } },
    flips: { asked: 12 },
  });
});
