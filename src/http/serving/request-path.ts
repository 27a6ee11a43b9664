// Consul decodes a path and then tidies it, so an escaped `..` in a key leads to another route and an escaped `//`
// loses a slash. Here only the slashes and dots that the caller left unescaped have any meaning.
import { HttpError } from "../messages/reply.js";

/** Nothing to decode, refuse or tidy: the path of nearly every request. */
const PLAIN_PATH = /^(?:\/[\w:-][\w:.-]*)+\/?$/;
/** A run of empty and `.` segments. */
const REDUNDANT_SEGMENTS = /\/(?:\.?\/)+(?:\.$)?|\/\.$/;
const PARENT_SEGMENT = /\/\.\.(?:\/|$)/;
const UNPRINTABLE = /\p{Cc}/u;
/** An ID may be registered with any character, so the routes that name one must take them all. */
const NAMES_AN_ID = /^\/v1\/agent\/(?:service|check)\//;

export interface RequestPath {
  /** Decoded but for `%2F` and `%25`, so that every slash in it is a separator. Routes are matched against this. */
  readonly path: string;
  /** Not yet decoded. */
  readonly search: string;
  /** Whether the path has no empty, `.` or `..` segment, escaped ones aside. */
  readonly isTidy: boolean;
}

/** Throws a 400 for a bad path. */
export function parseRequestPath(url: string): RequestPath {
  // Node reads the request line as Latin-1.
  const text = /[\x80-\xff]/.test(url) ? Buffer.from(url, "latin1").toString() : url;
  const mark = text.indexOf("?");
  const rawPath = mark < 0 ? text : text.slice(0, mark);
  const search = mark < 0 ? "" : text.slice(mark + 1);
  if (PLAIN_PATH.test(rawPath)) return { path: rawPath, search, isTidy: true };

  // A client that takes us for a proxy sends the whole URL.
  const given = rawPath.replace(/^https?:\/\/[^/]*/, "") || "/";
  if (!given.startsWith("/")) throw new HttpError(400, "The path must start with a slash");
  const path = given.split("/").map(decodeSegment).join("/");
  if (UNPRINTABLE.test(path) && !NAMES_AN_ID.test(path))
    throw new HttpError(400, "The path holds a control character");
  return { path, search, isTidy: !REDUNDANT_SEGMENTS.test(given) && !PARENT_SEGMENT.test(given) };
}

function decodeSegment(segment: string): string {
  try {
    return decodeURIComponent(segment).replace(/[%/]/g, encodeURIComponent);
  } catch {
    throw new HttpError(400, "The path is not percent-encoded UTF-8: write a literal % as %25");
  }
}

/**
 * As Go's server does, redirects past a doubled slash, which usually comes from joining a base and a name. Only the
 * first goes, since a later one may be part of an ID. A `..` could lead to another route, so it gets a 400.
 */
export function tidyingRedirect({ path, search }: RequestPath): HttpError {
  if (PARENT_SEGMENT.test(path))
    return new HttpError(400, 'The path holds "..": if it is part of a key or ID, write its slashes as %2F');
  return redirectTo(path.replace(REDUNDANT_SEGMENTS, "/"), search);
}

export function redirectTo(path: string, search: string): HttpError {
  const escaped = asHeader(path).replace(/[ ?#\\]/g, encodeURIComponent);
  return new HttpError(301, "Moved Permanently", { Location: escaped + (search && `?${asHeader(search)}`) });
}

/** A user's text in a header: whatever is not printable ASCII is percent-encoded. */
export function asHeader(text: string): string {
  return text.replace(/[^ -~]+/g, (run) =>
    Buffer.from(run).toString("hex").toUpperCase().replace(/../g, "%$&"),
  );
}
