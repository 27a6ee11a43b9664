import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { TSAGENT_BIN } from "../../scripts/lib/paths.js";
import { serve } from "../checks/targets.js";
import { runArguments, spawnRun } from "../interop/run-command.js";
import { registration } from "../interop/template-command.js";
import { Api, newIp, runProcess, startServer, tempDir } from "../support/index.js";

const MANUAL = readFileSync(new URL("../../docs/templates.md", import.meta.url), "utf8");
const [, DOCUMENTED_TEMPLATE] = /```liquid\n([^`]+)```/.exec(MANUAL)!;

test("the manual's template takes real nginx from no instances to two and back", async () => {
  const server = await startServer();
  const [folder, ip] = [tempDir(), newIp()];
  writeFileSync(join(folder, "api.liquid"), DOCUMENTED_TEMPLATE);
  writeFileSync(
    join(folder, "nginx.conf"),
    `daemon off; pid nginx.pid; events {}
     http {
       access_log off;
       ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path ${name};`).join(" ")}
       include api.conf;
       server { listen ${ip}:8080; location / { proxy_pass http://api; } }
     }`,
  );
  const agent = spawnRun(
    server.address,
    ["--template", `${folder}/api.liquid:${folder}/api.conf`],
    ["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"],
  );
  const proxy = new Api(`http://${ip}:8080`);
  const answersAre = (...expected: string[]) =>
    agent.process.whileRunning(async () => {
      const replies = await Promise.all([1, 2, 3, 4].map(() => proxy.request("GET", "/")));
      const answers = replies.map(({ status, text }) => (status === 200 ? text : String(status)));
      expect(new Set(answers)).toEqual(new Set(expected));
    });
  const [a, b] = await Promise.all(
    ["a", "b"].map((name) => serve(createServer((_, response) => response.end(name)))),
  );
  const report = (address: string, status: string) =>
    server.http.put("/v1/catalog/register", registration("api", Number(address.split(":")[1]), { status }));

  await answersAre("502");
  await Promise.all([report(a, "passing"), report(b, "passing")]);
  await answersAre("a", "b");
  await report(a, "critical");
  await answersAre("b");
  await report(b, "critical");
  await answersAre("502");
  expect(await agent.process.stop()).toMatchObject({
    code: 0,
    stderr: expect.not.stringContaining("[emerg]"),
  });
});

test("a file that is mounted by itself is refused at the start, though its text would not change yet", async () => {
  const [source, mounted, file] = ["in", "mounted", "out"].map((name) => join(tempDir(), name));
  for (const path of [source, mounted, file]) writeFileSync(path, "same");
  const { args } = runArguments(newIp(), ["--template", `${source}:${file}`], ["true"]);
  const script = `mount --bind ${mounted} ${file} && exec "$@"`;
  expect(
    await runProcess("unshare", ["--mount", "sh", "-c", script, "sh", TSAGENT_BIN, ...args]),
  ).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("Mount its directory instead"),
  });
});
