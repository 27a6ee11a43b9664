import { posix } from "node:path";
import { HttpError } from "../messages/reply.js";

/** A request line's path, decoded, and its query, not yet. */
export interface Target {
  readonly path: string;
  readonly search: string;
}

/** Nothing to decode, refuse or tidy: the path of nearly every request. */
const PLAIN_PATH = /^(?:\/[\w:-][\w:.-]*)+\/?$/;
const UNPRINTABLE = /\p{Cc}/u;

/** Throws a 400 for a bad path and, as Go's server does, a redirect for one with `//`, `.` or `..` in it. */
export function parseTarget(url: string): Target {
  // Node reads the request line as Latin-1.
  const text = /[\x80-\xff]/.test(url) ? Buffer.from(url, "latin1").toString() : url;
  const mark = text.indexOf("?");
  const rawPath = mark < 0 ? text : text.slice(0, mark);
  const search = mark < 0 ? "" : text.slice(mark + 1);
  if (PLAIN_PATH.test(rawPath)) return { path: rawPath, search };

  // A client that takes us for a proxy sends the whole URL.
  const path = decode(rawPath.replace(/^https?:\/\/[^/]*/, "") || "/");
  if (UNPRINTABLE.test(path)) throw new HttpError(400, "The path holds a control character");
  if (!path.startsWith("/")) throw new HttpError(400, "The path must start with a slash");
  const tidy = posix.normalize(path);
  if (tidy !== path) throw redirectTo({ path: tidy, search });
  return { path, search };
}

function decode(path: string): string {
  try {
    return decodeURIComponent(path);
  } catch {
    throw new HttpError(400, "The path is not percent-encoded UTF-8: write a literal % as %25");
  }
}

export function redirectTo({ path, search }: Target): HttpError {
  const location = encodeURI(path).replace(/[?#]/g, encodeURIComponent) + (search && `?${asHeader(search)}`);
  return new HttpError(301, "Moved Permanently", { Location: location });
}

/** A user's text in a header: whatever is not printable ASCII is percent-encoded. */
export function asHeader(text: string): string {
  return text.replace(/[^ -~]+/g, (run) =>
    Buffer.from(run).toString("hex").toUpperCase().replace(/../g, "%$&"),
  );
}
