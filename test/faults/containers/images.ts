// Builds the repository's own Dockerfiles. Tests pull nothing, so the base images are made from Debian's packages.
import { createHash } from "node:crypto";
import { cpSync, existsSync, mkdirSync, realpathSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { run } from "../../../scripts/lib/child.js";
import { CACHE, ROOT } from "../../../scripts/lib/paths.js";
import { findOnPath } from "../../../scripts/lib/programs.js";
import { mirror } from "../../../scripts/peers/debian.js";
import { tempDir } from "../../support/index.js";
import type { Podman } from "./podman.js";

/** Imports Debian 12 with these packages as the image `tag`. Its archive is kept in .cache/. */
async function importDebian(podman: Podman, tag: string, packages: string[]) {
  const digest = createHash("sha256").update(packages.join()).digest("hex").slice(0, 8);
  const archive = join(CACHE, `debian-12-${digest}.tar`);
  if (!existsSync(archive)) {
    const partial = `${archive}.${process.pid}.tar`;
    const contents = [
      "--variant=essential",
      `--include=${packages}`,
      "--dpkgopt=path-exclude=/usr/share/doc/*",
    ];
    mkdirSync(CACHE, { recursive: true });
    await run("mmdebstrap", [...contents, "bookworm", partial, await mirror()]);
    renameSync(partial, archive);
  }
  await podman.command(["import", "--change=ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin", archive, tag]);
}

function buildFromText(podman: Podman, tag: string, dockerfile: string, context = tempDir()) {
  writeFileSync(join(context, "Dockerfile"), dockerfile);
  return podman.build(tag, context);
}

/** The image `tsagent`, on a stand-in for Node's own image that has the Node which runs these tests. */
async function buildTsagent(podman: Podman) {
  await importDebian(podman, "debian-with-gcc", ["gcc", "libc6-dev", "libstdc++6"]);
  const context = tempDir();
  cpSync(process.execPath, join(context, "bin/node"));
  cpSync(join(realpathSync(findOnPath("npm")), "../.."), join(context, "lib/npm"), { recursive: true });
  const setting = async (name: string) => (await run("npm", ["config", "get", name])).trim();
  await buildFromText(
    podman,
    "node-base",
    `FROM debian-with-gcc
    COPY . /usr/local
    RUN ln -s ../lib/npm/bin/npm-cli.js /usr/local/bin/npm
    ENV npm_config_offline=true npm_config_cache=/npm npm_config_registry=${await setting("registry")}`,
    context,
  );
  // Installing this checkout has filled npm's cache.
  await podman.build(
    "tsagent",
    ROOT,
    "--build-arg=NODE_IMAGE=node-base",
    `--volume=${await setting("cache")}:/npm`,
  );
}

/** Stand-ins for the official images, of which nginx's stops on SIGQUIT and logs to its standard streams. */
async function buildBases(podman: Podman) {
  await importDebian(podman, "python-base", ["python3", "nginx-light"]);
  await buildFromText(
    podman,
    "nginx-base",
    `FROM python-base
    RUN rm /etc/nginx/sites-enabled/default && ln -sf /dev/stderr /var/log/nginx/error.log
    STOPSIGNAL SIGQUIT`,
  );
}

/** Builds `tsagent`, and from the examples `hello` and `proxy`. */
export async function buildImages(podman: Podman) {
  await Promise.all([buildTsagent(podman), buildBases(podman)]);
  await podman.build("hello", join(ROOT, "examples/wrapped-program"), "--build-arg=BASE_IMAGE=python-base");
  await podman.build("proxy", join(ROOT, "examples/nginx"), "--build-arg=BASE_IMAGE=nginx-base");
}
