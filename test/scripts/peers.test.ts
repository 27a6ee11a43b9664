import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { CONSUL, findProgram } from "../../scripts/lib/peers.js";
import { condaForge } from "../../scripts/peers/conda.js";
import { goPlatform, hashicorpReleases } from "../../scripts/peers/hashicorp.js";
import { defer } from "../support/cleanup.js";
import { tempDir } from "../support/temp.js";

/** Holds LICENSE.txt, and a script named consul that prints "from the release". */
const ZIP = readFileSync(join(import.meta.dirname, "../fixtures/consul-release.zip"));
const ZIP_NAME = `consul_1.7.3_${goPlatform()}.zip`;
const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");
const outputOf = (program) => execFileSync(program).toString().trim();

function writeScript(path, body) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, `#!/bin/sh\n${body}\n`, { mode: 0o755 });
}

/** A machine with no Consul on it, and a local server in the place of HashiCorp's. */
async function emptyMachine() {
  const files = {
    "consul_1.7.3_SHA256SUMS": `${sha256("other")}  consul_1.7.3_solaris_amd64.zip\n${sha256(ZIP)}  ${ZIP_NAME}\n`,
    [ZIP_NAME]: ZIP,
  };
  const requests: string[] = [];
  const server = createServer(({ url }, response) => {
    requests.push(url);
    const body = files[url.replace("/consul/1.7.3/", "")];
    response.writeHead(body ? 200 : 404, { Connection: "close" }).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(() => server.close());
  const [path, cache] = [tempDir(), tempDir()];
  const env: Record<string, string> = { PATH: path };
  const sources = [condaForge(path), hashicorpReleases(`http://127.0.0.1:${server.address().port}`)];
  const find = () => findProgram(CONSUL, { sources, env, cache, report: () => {} });
  return { path, cache, env, files, requests, server, find };
}

/** Installs a "consul" that prints how it was asked for. */
const FAKE_CONDA = `
how="\${0##*/} $*"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" && printf '#!/bin/sh\\necho %s\\n' "$how" > "$2/bin/consul" && chmod +x "$2/bin/consul"`;

describe("finding Consul", () => {
  test("prefers CONSUL_BIN to the PATH, and the PATH to the cache", async () => {
    const { path, cache, env, requests, find } = await emptyMachine();
    writeScript(join(path, "micromamba"), FAKE_CONDA);
    writeScript(join(cache, "consul-1.7.3/bin/consul"), "echo cached");
    expect(outputOf(await find())).toBe("cached");

    writeScript(join(path, "consul"), "echo on the path");
    expect(outputOf(await find())).toBe("on the path");

    env.CONSUL_BIN = join(tempDir(), "my consul");
    writeScript(env.CONSUL_BIN, "echo chosen");
    expect(outputOf(await find())).toBe("chosen");
    expect(requests).toEqual([]);
  });

  test("refuses a CONSUL_BIN that is no program, rather than test another Consul", async () => {
    const { path, env, find } = await emptyMachine();
    writeScript(join(path, "consul"), "echo on the path");
    env.CONSUL_BIN = path;
    await expect(find()).rejects.toThrow(`CONSUL_BIN is ${path}, which is not a program`);
  });

  test.each(["micromamba", "mamba", "conda"])(
    "asks conda-forge through %s before it downloads",
    async (tool) => {
      const { path, requests, find } = await emptyMachine();
      writeScript(join(path, tool), FAKE_CONDA);
      expect(outputOf(await find())).toMatch(
        new RegExp(`^${tool} create .* --override-channels --channel conda-forge consul=1.7.3$`),
      );
      expect(requests).toEqual([]);
    },
  );

  test("downloads the release when conda fails, and only once", async () => {
    const { path, cache, requests, find } = await emptyMachine();
    writeScript(join(path, "conda"), "exit 1");
    expect(outputOf(await find())).toBe("from the release");
    expect(await find()).toBe(join(cache, "consul-1.7.3/bin/consul"));
    expect(requests).toEqual(["/consul/1.7.3/consul_1.7.3_SHA256SUMS", `/consul/1.7.3/${ZIP_NAME}`]);
  });

  test("two runs can fetch at once", async () => {
    const { cache, find } = await emptyMachine();
    const found = await Promise.all([find(), find()]);
    expect(found.map(outputOf)).toEqual(["from the release", "from the release"]);
    expect(readdirSync(cache)).toEqual(["consul-1.7.3"]);
  });

  test.each([
    ["a changed archive", { [ZIP_NAME]: Buffer.concat([ZIP, Buffer.from("!")]) }, `, not ${sha256(ZIP)}`],
    ["an archive with no checksum", { "consul_1.7.3_SHA256SUMS": "\n" }, `the release has no ${ZIP_NAME}`],
    ["a missing archive", { [ZIP_NAME]: undefined }, "answered 404"],
  ])("keeps nothing of %s", async (_, change, message) => {
    const { cache, files, find } = await emptyMachine();
    Object.assign(files, change);
    await expect(find()).rejects.toThrow(message);
    expect(readdirSync(cache)).toEqual([]);
  });

  test("says why each source failed, and what to do", async () => {
    const { server, find } = await emptyMachine();
    server.on("connection", (socket) => socket.destroy());
    await expect(find()).rejects.toThrow(
      /none of micromamba, mamba and conda.*\n.*cannot fetch http:.*\nPut consul on the PATH, or set CONSUL_BIN/,
    );
  });
});
