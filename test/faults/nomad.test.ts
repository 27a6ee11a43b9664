import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { findNomad } from "../../scripts/lib/peers.js";
import { fileOf } from "../config/samples.js";
import {
  Api,
  eventually,
  type Host,
  Network,
  runProcess,
  spawnCli,
  spawnProcess,
  startServer,
  tempDir,
  throughout,
} from "../support/index.js";
import { NOMAD_CLIENT as CLIENT } from "./nomad-config.js";

const NOMAD_BIN = await findNomad();
const SLOW = { timeoutMs: 180_000 };
const NOMAD_SYNC_INTERVAL_MS = 30_000;

const SERVER = "server { enabled = true, bootstrap_expect = 2 }";

const APP = `require("http").createServer((_, reply) => reply.end("ok")).listen(process.env.NOMAD_PORT_http);
  setTimeout(process.exit, 480000)`
  .replaceAll('"', "'")
  .replaceAll("\n", "");

const job = (renderedTo: string) => `
  job "shop" {
    datacenters = ["dc1"]
    update {
      health_check     = "checks"
      min_healthy_time = "1s"
    }
    group "shop" {
      network {
        port "http" {}
      }
      task "app" {
        driver = "raw_exec"
        config {
          command = "/bin/sh"
          args    = ["-c", "cp local/found ${renderedTo} && exec ${process.execPath} -e \\"${APP}\\""]
        }
        template {
          destination = "local/found"
          data        = "{{ key \\"shop/greeting\\" }} {{ range service \\"from-file\\" }}{{ .Port }}{{ end }}"
        }
        service {
          name = "shop"
          port = "http"
          tags = ["blue"]
          ${['type = "http"\npath = "/"', 'type = "tcp"', 'type = "script"\ncommand = "/bin/true"']
            .map(
              (kind, index) =>
                `check {\nname = "check-${index}"\n${kind}\ninterval = "2s"\ntimeout = "20s"\n}`,
            )
            .join("\n")}
        }
      }
    }
  }`;

/** A machine on which Nomad's only Consul agent is tsagent. No Nomad is told where any other is. */
async function startMachine(host: Host, name: string, role: string, consulAddress: string) {
  const config = fileOf("agent.hcl", 'service { name = "from-file", port = 7070 }');
  const flags = [
    `-node=${name}`,
    `-retry-join=${consulAddress}`,
    "-client=0.0.0.0",
    '-bind={{ GetInterfaceIP "eth0" }}',
  ];
  const agent = spawnCli(["agent", ...flags, ...(role === CLIENT ? [`-config-file=${config}`] : [])], {
    host,
  });
  const [consul, api] = [8500, 4646].map(
    (port) => new Api(`http://${host.ip}:${port}`, undefined, host.network.relayPath),
  );
  await agent.whileRunning(() => consul.get("/v1/tsagent/ready"));
  const nomadConfig = `
    name                 = "${name}"
    data_dir             = "${tempDir()}"
    bind_addr            = "${host.ip}"
    disable_update_check = true
    consul { address = "127.0.0.1:8500" }
    ${role}`;
  const nomad = spawnProcess(NOMAD_BIN, ["agent", "-config", fileOf("nomad.hcl", nomadConfig)], { host });
  return { host, agent, consul, nomad, api };
}

test("real Nomad runs with tsagent as its only agent", async () => {
  const [consulHost, ...hosts] = await (await Network.create()).addHosts(4);
  const server = await startServer({ host: consulHost });
  await server.http.put("/v1/kv/shop/greeting", "hello");
  const [first, second, worker] = await Promise.all(
    [SERVER, SERVER, CLIENT].map((role, index) =>
      startMachine(hosts[index], `machine-${index}`, role, server.address),
    ),
  );

  // The servers find each other, and the client finds them.
  await first.nomad.whileRunning(
    async () => expect(await first.api.get("/v1/status/peers")).toHaveLength(2),
    SLOW.timeoutMs,
  );
  await worker.nomad.whileRunning(
    async () =>
      expect(await first.api.get("/v1/nodes")).toMatchObject([{ Name: "machine-2", Status: "ready" }]),
    SLOW.timeoutMs,
  );

  const lookUp = `const resolver = new dns.promises.Resolver(); resolver.setServers(["127.0.0.1:8600"]);
    resolver.resolve4("nomad.service.consul").then((ips) => console.log(ips.sort().join()))`;
  await eventually(async () => {
    const { output } = await runProcess(process.execPath, ["-e", lookUp], { host: worker.host });
    expect(output.trim()).toBe(`${first.host.ip},${second.host.ip}`);
  }, SLOW);

  const rendered = join(tempDir(), "found");
  const Job = await first.api.put("/v1/jobs/parse", { JobHCL: job(rendered), Canonicalize: true });
  await first.api.put("/v1/jobs", { Job });
  try {
    await worker.nomad.whileRunning(
      async () =>
        expect(await first.api.get("/v1/job/shop/deployment")).toMatchObject({ Status: "successful" }),
      SLOW.timeoutMs,
    );
    expect(readFileSync(rendered, "utf8")).toBe("hello 7070");
    const instance = async (name: string) => (await server.http.get(`/v1/health/service/${name}?passing`))[0];
    await eventually(async () => {
      expect((await instance("shop")).Checks.map(({ Type }) => Type).sort()).toEqual([
        "",
        "http",
        "tcp",
        "ttl",
      ]);
    });

    // Each side's syncing leaves the other's services alone, and Nomad sees nothing that it must register again.
    const versions = () =>
      Promise.all(["shop", "from-file"].map(async (name) => (await instance(name)).Service.ModifyIndex));
    const before = await versions();
    await worker.consul.put("/v1/agent/reload");
    await throughout(NOMAD_SYNC_INTERVAL_MS + 3_000, async () => expect(await versions()).toEqual(before), {
      intervalMs: 1_000,
    });
  } finally {
    // Nomad's task helpers outlive it, so the job must end first.
    await first.api.delete("/v1/job/shop");
    await eventually(async () => {
      const allocations = await first.api.get("/v1/job/shop/allocations");
      return allocations.every(
        ({ ClientStatus }) => ClientStatus !== "running" && ClientStatus !== "pending",
      );
    }, SLOW);
  }
  await eventually(async () => expect(await server.http.get("/v1/catalog/service/shop")).toEqual([]));
  expect(await server.passing("from-file")).toEqual(["machine-2"]);
});
