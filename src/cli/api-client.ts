// How members, status and leave reach a running agent, with the flags and variables of Consul's own commands.
import type { IncomingMessage } from "node:http";
import type { RequestOptions } from "node:https";
import { isIP } from "node:net";
import { token, TOKEN_VARIABLES, tokenFile, tokenVariable } from "../input/secrets.js";
import { readTlsFiles } from "../rpc/tls/files.js";
import { parseHostPort } from "../runtime/address.js";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import { type CommandLine, type Flag, truthOf, usageError } from "./command-line.js";

const TIMEOUT_MS = 30_000;
const MAX_REPLY_BYTES = 64 * 2 ** 20;
const MAX_QUOTED_REPLY = 500;

const VARIABLES: Record<string, string> = {
  "http-addr": "CONSUL_HTTP_ADDR",
  ...TOKEN_VARIABLES,
  "ca-file": "CONSUL_CACERT",
  "ca-path": "CONSUL_CAPATH",
  "client-cert": "CONSUL_CLIENT_CERT",
  "client-key": "CONSUL_CLIENT_KEY",
  "tls-server-name": "CONSUL_TLS_SERVER_NAME",
};

export const CLIENT_FLAGS: Flag[] = [
  {
    name: "http-addr",
    value: "address",
    help: "host:port, https://host:port or unix:///path; default 127.0.0.1:8500",
  },
  { name: "token", value: "secret", help: "an ACL token" },
  { name: "token-file", value: "path", help: "a file that holds one" },
  { name: "ca-file", value: "path", help: "the CA that signed the agent's certificate" },
  { name: "ca-path", value: "path", help: "a directory of such CAs" },
  { name: "client-cert", value: "path", help: "a certificate to present" },
  { name: "client-key", value: "path", help: "its key" },
  { name: "tls-server-name", value: "name", help: "the name to expect in the agent's certificate" },
].map((flag) => ({ ...flag, help: `${flag.help} (or ${VARIABLES[flag.name]})` }));

const option = (line: CommandLine, name: string): string | undefined =>
  line.text(name) || process.env[VARIABLES[name]!] || undefined;

function isOn(variable: string, fallback: boolean): boolean {
  const text = process.env[variable];
  return text ? truthOf(text, variable) : fallback;
}

/** The last flag wins, and any flag beats a variable. */
function tokenOf(line: CommandLine): string | undefined {
  const typed = line.given.findLast(({ name, value }) => value && name in TOKEN_VARIABLES);
  const given = typed ?? tokenVariable();
  if (!given) return undefined;
  const at = { dialect: "file", path: "", flag: given.source } as const;
  return given.name === "token" ? token(given.value, at) : tokenFile(given.value, at).value;
}

/** In a container, the variables that configure the agent also tell `tsagent status` where it listens. */
function defaultAddress(): string {
  const { TSAGENT_CLIENT: ip = "", TSAGENT_HTTP_PORT: port } = process.env;
  const host = isIP(ip) === 4 && ip !== "0.0.0.0" ? ip : "127.0.0.1";
  return `${host}:${Number(port) > 0 ? port : 8500}`;
}

function tlsOptions(line: CommandLine): RequestOptions {
  const { authorities, pair } = readTlsFiles({
    caFile: option(line, "ca-file"),
    caPath: option(line, "ca-path"),
    certFile: option(line, "client-cert"),
    keyFile: option(line, "client-key"),
  });
  return {
    ...pair,
    ca: authorities.length > 0 ? authorities : undefined,
    servername: option(line, "tls-server-name"),
    rejectUnauthorized: isOn("CONSUL_HTTP_SSL_VERIFY", true),
  };
}

/** With `hasCa`, an address without a scheme means HTTPS, so that the token is not sent in plaintext. */
function targetOf(address: string, hasCa: boolean): { secure: boolean; where: RequestOptions } {
  const [, scheme, rest = ""] = /^(?:(\w+):\/\/)?(.*)$/s.exec(address)!;
  const secure = scheme === "https" || isOn("CONSUL_HTTP_SSL", hasCa && scheme === undefined);
  if (scheme === "unix") return { secure, where: { socketPath: rest } };
  if (scheme !== undefined && scheme !== "http" && scheme !== "https")
    throw usageError(`the agent's address starts with ${scheme}://. Use http://, https:// or unix://`);
  if (rest.includes("@"))
    throw usageError("put the user and password in CONSUL_HTTP_AUTH, not in the address");
  const { host, port = secure ? 443 : 80 } = parseHostPort(rest.replace(/\/+$/, ""));
  return { secure, where: { host, port } };
}

export async function readBody(response: IncomingMessage): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of response as AsyncIterable<Buffer>) {
    bytes += chunk.length;
    if (bytes > MAX_REPLY_BYTES) throw new Error("its answer is too large");
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

function whyUnreachable(error: unknown): string {
  const errno = errnoOf(error);
  if (errno === "ECONNREFUSED" || errno === "ENOENT")
    return "nothing is there. Start the agent, or give --http-addr or CONSUL_HTTP_ADDR";
  if (/wrong version number/.test(messageOf(error)))
    return "it does not speak HTTPS on this port. For plaintext, use http:// or CONSUL_HTTP_SSL=false";
  if (errno === "ECONNRESET" || errno === "EPIPE")
    return "it closed the connection. It may want https:// or a client certificate";
  return errno === "ABORT_ERR" ? `no answer came in ${TIMEOUT_MS / 1000} s` : messageOf(error).trim();
}

/** Throws unless the answer is a 200. A GET gives its JSON. */
export async function callAgent<Reply>(
  line: CommandLine,
  method: "GET" | "PUT",
  path: string,
): Promise<Reply> {
  const given = option(line, "http-addr");
  const address = given ?? defaultAddress();
  const hasCa = Boolean(option(line, "ca-file") ?? option(line, "ca-path"));
  // The default address is this machine's plain HTTP port.
  const { secure, where } = targetOf(address, hasCa && given !== undefined);
  const secret = tokenOf(line);
  const { request } = secure ? process.getBuiltinModule("node:https") : process.getBuiltinModule("node:http");
  let response: IncomingMessage;
  let body: string;
  try {
    const options: RequestOptions = {
      ...where,
      ...(secure ? tlsOptions(line) : {}),
      method,
      path,
      auth: process.env.CONSUL_HTTP_AUTH || undefined,
      headers: secret ? { "X-Consul-Token": secret } : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    };
    response = await new Promise((resolve, reject) => request(options, resolve).on("error", reject).end());
    body = await readBody(response);
  } catch (error) {
    if (error instanceof TsagentError) throw error;
    throw new TsagentError(
      "CONNECTION_FAILED",
      `cannot reach the agent at ${address}: ${whyUnreachable(error)}`,
    );
  }
  const fail = (problem: string): TsagentError =>
    new TsagentError("SERVER_ERROR", `the agent at ${address} ${problem}`);
  if (response.statusCode !== 200) {
    const fix = response.statusCode === 403 && !secret ? ". Give --token or CONSUL_HTTP_TOKEN" : "";
    throw fail(
      `answered ${response.statusCode}: ${body.trim().slice(0, MAX_QUOTED_REPLY) || response.statusMessage}${fix}`,
    );
  }
  try {
    return (method === "GET" ? JSON.parse(body) : undefined) as Reply;
  } catch {
    throw fail("did not answer with what was asked for. Is that the port of its HTTP API?");
  }
}
