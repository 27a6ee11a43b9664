// Tokens and gossip keys, as text and in files. Messages never hold a value, not even a file's path: people do put
// the secret itself where the path belongs.
import { messageOf, TsagentError } from "./errors.js";
import { readTextFile } from "./text-file.js";

const KEY_BYTES = [16, 24, 32];
const BASE64 = /^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$/;

/** A file, and what it held when it was read. */
export interface SecretFile<Value> {
  path: string;
  value: Value;
}

/** The empty string stands for no key. */
export function parseGossipKey(text: string): string {
  const key = text.trim();
  const fix = 'Use the pool\'s key, as "consul keygen" printed it';
  if (!BASE64.test(key)) refuse(`the gossip key is not base64. ${fix}`);
  const bytes = Buffer.byteLength(key, "base64");
  if (key && !KEY_BYTES.includes(bytes))
    refuse(`a gossip key has 16, 24 or 32 bytes, and this has ${bytes}. ${fix}`);
  return key;
}

export function parseToken(text: string): string {
  const token = text.trim();
  if (/[^!-~]/.test(token)) refuse("a token is one word of printable ASCII, and this is not");
  return token;
}

export function readTokenFile(path: string): string {
  const content = readSecret(path).trim();
  // The servers would only say that they do not know the token.
  if (/^(["']).*\1$/.test(content)) refuse("the token is in quotes. Remove them, as jq -r does");
  if (/^\{\s*"/.test(content)) refuse("the file holds a JSON object, and must hold the token alone");
  return parseToken(content);
}

/** One key a line, or the JSON list that Consul keeps in serf/local.keyring. The first is the primary. */
export function readKeyFile(path: string): string[] {
  const content = readSecret(path);
  const keys = /^\s*\[/.test(content)
    ? parseList(content).map((key, index) => keyAt(`entry ${index + 1}`, key))
    : content
        .split(/\r\n?|\n/)
        .flatMap((line, index) => line.split(/\s+/).map((key) => keyAt(`line ${index + 1}`, key)));
  return keys.some(Boolean) ? keys.filter(Boolean) : refuse("the file holds no key");
}

function keyAt(place: string, text: string): string {
  try {
    return parseGossipKey(text);
  } catch (error) {
    refuse(`${place}: ${messageOf(error)}`);
  }
}

function readSecret(path: string): string {
  const content = readTextFile(path, "the file");
  return content.trim() ? content : refuse("the file is empty");
}

function parseList(json: string): string[] {
  try {
    return (JSON.parse(json.trim()) as unknown[]).map(String);
  } catch {
    // JSON.parse's own message quotes the text.
    refuse('the file starts with "[", and is not a JSON list of keys');
  }
}

function refuse(problem: string): never {
  throw new TsagentError("INVALID_CONFIG", problem);
}
