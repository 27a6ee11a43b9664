import { ipFamily } from "../../runtime/address.js";
import type { Instance } from "../types/data.js";

/** Codes that arise only before there is a connection. Others, such as ETIMEDOUT, are judged by their system call. */
const NEVER_CONNECTED = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];
/** Causes can form a loop. */
const MAX_CAUSES = 8;
/** How Node and undici name the peer in a message, which is often all that a client keeps. */
const DIALLED = /(?:connect E[A-Z]+|attempted address(?:es)?:) \[?([\w.:%-]+)\]?:(\d+)/;
const LOOKED_UP = /getaddrinfo E[A-Z_]+ (\S+)/;

interface SocketError extends NodeJS.ErrnoException {
  address?: string;
  port?: number | string;
  hostname?: string;
  errors?: unknown;
}

/**
 * Whether the error says that no connection to this instance was made. One to another peer does not count: the work
 * may have got there through this instance's redirect, or gone on to it after this instance had answered.
 */
export function neverReached(error: unknown, instance: Instance): boolean {
  return verdictOn(error, instance, MAX_CAUSES) ?? false;
}

/** Clients wrap the socket's error as a `cause`, and Node gathers one for each address of a name in `errors`. */
function verdictOn(error: unknown, instance: Instance, depth: number): boolean | undefined {
  if (typeof error !== "object" || error === null || depth === 0) return undefined;
  const { code = "", syscall, cause, errors } = error as SocketError;
  if (Array.isArray(errors) && errors.length > 0)
    return errors.every((each) => verdictOn(each, instance, depth - 1));
  const isFailureToConnect = syscall === "connect" || NEVER_CONNECTED.includes(code);
  return (
    verdictOn(cause, instance, depth - 1) ??
    (isFailureToConnect ? !namesAnotherPeer(error as SocketError, instance) : undefined)
  );
}

function namesAnotherPeer(error: SocketError, instance: Instance): boolean {
  const hostname = error.hostname ?? LOOKED_UP.exec(error.message)?.[1];
  if (hostname && hostname.toLowerCase() !== instance.address.toLowerCase()) return true;
  const dialled = DIALLED.exec(error.message);
  const { address = dialled?.[1], port = dialled?.[2] } = error;
  // An instance's host name shows here as whatever it resolved to.
  if (address && ipFamily(instance.address) && !isSameHost(address, instance.address)) return true;
  const ports = [instance.port, ...Object.values(instance.ports)];
  return port !== undefined && instance.port > 0 && !ports.includes(Number(port));
}

/** A client that takes a URL rewrites an IPv6 address in its shortest form. */
function isSameHost(one: string, other: string): boolean {
  const shortest = (host: string): string => URL.parse(`http://[${host}]`)?.host ?? host;
  return shortest(one) === shortest(other);
}
