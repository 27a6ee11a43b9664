import { join } from "node:path";
import { CACHE } from "./paths.js";

export async function findConsul(): Promise<string> {
  return process.env.CONSUL_BIN ?? join(CACHE, "consul-1.7.3", "bin", "consul");
}

export async function findNomad(): Promise<string> {
  return process.env.NOMAD_BIN ?? join(CACHE, "nomad-1.6.3", "bin", "nomad");
}
