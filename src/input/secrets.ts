import { resolve } from "node:path";
import type { AgentOptions } from "../agent/options.js";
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

/** Puts what the files held among the tokens and keys, which is where the agent looks for them. */
export function withFileSecrets(options: AgentOptions): AgentOptions {
  const { acl, encrypt = [], encryptFile } = options;
  const fromFiles = Object.entries(acl?.tokenFiles ?? {}).map(([kind, file]) => [kind, file.value]);
  return {
    ...options,
    acl: { ...acl, tokens: { ...acl?.tokens, ...Object.fromEntries(fromFiles) } },
    encrypt: encryptFile ? [...encrypt, ...encryptFile.value] : options.encrypt,
  };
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
