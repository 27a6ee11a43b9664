import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { runProcess, tempDir } from "../support/index.js";

/** The folders that our Dockerfile writes to. They move under a stage's root, and the machine lends the rest. */
const IMAGE_PATHS = /(?<![\w/.])\/(?=src\b|opt\/|app\/|usr\/local\/bin\/node)/g;

/**
 * Carries out a Dockerfile without Docker: each stage is a folder, and RUN runs on this machine.
 * That proves the paths and the commands. It says nothing about the base images.
 */
export async function buildWithoutDocker(dockerfile: string, context: string) {
  const ignored = readFileSync(`${dockerfile}.dockerignore`, "utf8").split("\n").filter(Boolean);
  const stages = new Map<string, string>();
  const image = { root: "", cwd: "", env: {} as Record<string, string>, entrypoint: [], command: [] };
  const inImage = (text: string, root = image.root) => text.replace(IMAGE_PATHS, `${root}/`);

  const instructions = {
    FROM(_line: string, [base, , name]: string[]) {
      const root = tempDir();
      Object.assign(image, { root, cwd: root, env: {} });
      stages.set(name, root);
      if (!base.startsWith("node:")) return;
      mkdirSync(dirname(inImage("/usr/local/bin/node")), { recursive: true });
      symlinkSync(process.execPath, inImage("/usr/local/bin/node"));
    },
    WORKDIR: (path: string) => mkdirSync((image.cwd = inImage(path)), { recursive: true }),
    COPY(_line: string, words: string[]) {
      const [source, target] = words.slice(-2);
      const stage = words.length === 3 && stages.get(words[0].replace("--from=", ""));
      const filter = (path: string) => !ignored.includes(relative(context, path));
      cpSync(
        stage ? inImage(source, stage) : join(context, source),
        target === "." ? image.cwd : inImage(target),
        { recursive: true, filter },
      );
    },
    async RUN(line: string) {
      // From the cache that installing this checkout has filled.
      const env = {
        npm_config_offline: "true",
        npm_config_audit: "false",
        npm_config_update_notifier: "false",
      };
      const { code, output } = await runProcess("sh", ["-c", line], { cwd: image.cwd, env });
      if (code !== 0) throw new Error(`RUN ${line} failed:\n${output}`);
    },
    ENV(line: string) {
      const [name, value] = inImage(line).split("=");
      image.env[name] = value.replace("$PATH", process.env.PATH!);
    },
    // Changing the user needs the image's own file system.
    USER() {},
    ENTRYPOINT: (line: string) => (image.entrypoint = JSON.parse(inImage(line))),
    CMD: (line: string) => (image.command = JSON.parse(inImage(line))),
  };
  for (const [, name, line] of readFileSync(dockerfile, "utf8").matchAll(/^([A-Z]+) (.*)$/gm))
    await instructions[name](line, line.split(" "));
  return image;
}
