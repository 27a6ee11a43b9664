import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { tempDir } from "./temp.js";

/** A folder laid out as Kubernetes mounts a secret: each file is a link through `..data`, which an update swaps. */
export class SecretVolume {
  readonly #folder = tempDir();
  #version = 0;

  constructor(files: Record<string, string | Buffer>) {
    this.update(files);
    for (const name of Object.keys(files)) symlinkSync(join("..data", name), this.path(name));
  }

  path(name: string) {
    return join(this.#folder, name);
  }

  update(files: Record<string, string | Buffer>) {
    const [old, next] = [`..${this.#version}`, `..${++this.#version}`];
    mkdirSync(this.path(next));
    for (const [name, content] of Object.entries(files)) writeFileSync(this.path(join(next, name)), content);
    symlinkSync(next, this.path("..data_tmp"));
    renameSync(this.path("..data_tmp"), this.path("..data"));
    rmSync(this.path(old), { recursive: true, force: true });
  }
}
