// Tokens and gossip keys. Messages name the setting and never its value, not even a file's path: people do
// put the secret itself where the path belongs.
import { readText } from "./files.js";
import { parseJsonValue } from "./json.js";
import { type At, deferred, list, located, type Reader, refuse, text } from "../input/shape.js";

const KEY_BYTES = [16, 24, 32];
const BASE64 = /^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$/;

/** The empty string stands for no key. */
export const gossipKey: Reader<string> = (value, at) => {
  const key = text(value, at).trim();
  const fix = 'Use the pool\'s key, as "consul keygen" printed it';
  if (!BASE64.test(key)) refuse(at, `the gossip key is not base64. ${fix}`);
  const bytes = Buffer.byteLength(key, "base64");
  if (key && !KEY_BYTES.includes(bytes))
    refuse(at, `a gossip key has 16, 24 or 32 bytes, and this has ${bytes}. ${fix}`);
  return key;
};

export const token: Reader<string> = (value, at) => {
  const secret = text(value, at).trim();
  if (/[^!-~]/.test(secret)) refuse(at, "a token is one word of printable ASCII, and this is not");
  return secret;
};

function readSecret(path: string, at: At): string {
  return located(at, () => readText(path, "the file")).trim() || refuse(at, "the file is empty");
}

/** The token in a file. An empty path stands for no file. */
export const tokenFile: Reader<string | undefined> = (value, at) => {
  const path = text(value, at);
  return path ? token(readSecret(path, at), at) : undefined;
};

/** One key a line, or the JSON list that Consul keeps in serf/local.keyring. The first is the primary. */
export const keyFile = deferred((path, at): string[] => {
  if (!path) return [];
  const content = readSecret(path, at);
  const given = content.startsWith("[")
    ? located(at, () => parseJsonValue("the file", content))
    : content.split(/\s+/);
  const keys = list(gossipKey)(given, at).filter(Boolean);
  return keys.length > 0 ? keys : refuse(at, "the file holds no key");
});
