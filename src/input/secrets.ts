import { resolve } from "node:path";
import {
  parseGossipKey,
  parseToken,
  readKeyFile,
  readTokenFile,
  type SecretFile,
} from "../runtime/secrets.js";
import { parsed, type Reader } from "./shape.js";

export const gossipKey = parsed(parseGossipKey);
export const token = parsed(parseToken);
export const tokenFile = secretFile(readTokenFile);
export const keyFile = secretFile(readKeyFile);

/** The path is made absolute, because an application may change its directory before the file is read again. */
function secretFile<Value>(read: (path: string) => Value): Reader<SecretFile<Value>> {
  return parsed((path) => ({ path: resolve(path), value: read(path) }));
}

/** Consul's variables for a token, each by the flag that it stands in for. */
export const TOKEN_VARIABLES = { token: "CONSUL_HTTP_TOKEN", "token-file": "CONSUL_HTTP_TOKEN_FILE" };

export interface TokenVariable {
  name: keyof typeof TOKEN_VARIABLES;
  /** The variable, for messages. */
  source: string;
  value: string;
}

/** The one that is set. Of the two, the file wins, as in Consul. */
export function tokenVariable(env = process.env): TokenVariable | undefined {
  const name = env[TOKEN_VARIABLES["token-file"]] ? "token-file" : "token";
  const source = TOKEN_VARIABLES[name];
  const value = env[source];
  return value ? { name, source, value } : undefined;
}
