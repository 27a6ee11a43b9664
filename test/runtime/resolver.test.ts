import { execFileSync } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { closeSync, openSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { decode, encode } from "dns-packet";
import { expect, test } from "vitest";
import { resolveHost } from "../../src/runtime/resolver.js";
import { defer } from "../support/cleanup.js";
import { eventually } from "../support/eventually.js";
import { tempDir } from "../support/temp.js";

const [SERVFAIL, NXDOMAIN] = [2, 3];

/** A name server on loopback, and the files of an /etc that goes with it. `null` is never answered. */
async function machine(zone: Record<string, string | number | null>, files: Record<string, string> = {}) {
  const directory = tempDir();
  for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text);
  const asked: string[] = [];
  const socket = createSocket("udp4").bind(0, "127.0.0.1");
  defer(() => socket.close());
  socket.on("message", (packet, from) => {
    const { id, questions } = decode(packet);
    const [{ name, type }] = questions;
    if (type === "A") asked.push(name);
    const data = zone[`${type} ${name}`];
    if (data === null) return;
    const flags = typeof data === "string" ? 0 : (data ?? NXDOMAIN);
    const answers = flags === 0 ? [{ name, type, data }] : [];
    socket.send(encode({ type: "response", id, flags, questions, answers }), from.port, from.address);
  });
  await once(socket, "listening");
  const servers = [`127.0.0.1:${socket.address().port}`];
  const resolve = (host: string, signal?: AbortSignal) => resolveHost(host, signal, { directory, servers });
  return { asked, resolve };
}

test("IPs, the hosts file and localhost need no name server", async () => {
  const hosts = "fd00::5 db\r\n# 10.0.0.9 db\r\n10.0.0.5\tDB.test db # the primary\r\n";
  const { asked, resolve } = await machine({}, { hosts });
  expect(await resolve("::1")).toEqual(["::1"]);
  expect(await resolve("Db")).toEqual(["10.0.0.5", "fd00::5"]);
  expect(await resolve("db.test.")).toEqual(["10.0.0.5"]);
  expect(await resolve("localhost")).toEqual(["127.0.0.1", "::1"]);
  expect(asked).toEqual([]);
});

test.each([
  ["db", ["db.a.test", "db.b.test", "db"]],
  ["db.x", ["db.x.a.test", "db.x.b.test", "db.x"]],
  ["db.x.test", ["db.x.test", "db.x.test.a.test", "db.x.test.b.test"]],
  ["db.", ["db"]],
])("%s is searched for as resolv.conf says", async (host, names) => {
  const conf = "domain old.test\nsearch a.test b.test\noptions rotate ndots:2\n";
  const { asked, resolve } = await machine({}, { "resolv.conf": conf });
  await expect(resolve(host)).rejects.toMatchObject({ code: "ENOTFOUND" });
  expect(asked).toEqual(names);
});

test("the search goes past a failure, and ends at the first name with addresses", async () => {
  const zone = { "A db.a.test": SERVFAIL, "A db.b.test": "10.0.0.1", "AAAA db.b.test": "fd00::1" };
  const { resolve } = await machine(zone, { "resolv.conf": "search a.test b.test" });
  expect(await resolve("db")).toEqual(["10.0.0.1", "fd00::1"]);
  await expect(resolve("db.a.test.")).rejects.toMatchObject({ code: "EAI_AGAIN" });
});

test("a server that drops AAAA questions still gives IPv4 addresses", async () => {
  const zone = { "A db.test": "10.0.0.1", "AAAA db.test": null };
  const { resolve } = await machine(zone, { "resolv.conf": "options timeout:30 attempts:5" });
  expect(await resolve("db.test")).toEqual(["10.0.0.1"]);
});

test("neither unanswered look-ups nor a full thread pool hold up another, and they can be aborted", async () => {
  const { asked, resolve } = await machine({ "A silent.test": null, "A db.test": "10.0.0.1" });
  const stopping = new AbortController();
  const silent = Array.from({ length: 8 }, () =>
    resolve("silent.test", stopping.signal).catch((e) => e.code),
  );
  await eventually(() => asked.length >= 8);

  const fifo = join(tempDir(), "fifo");
  execFileSync("mkfifo", [fifo]);
  const blocked = Array.from({ length: 4 }, () => open(fifo, "r"));
  try {
    expect(await resolve("db.test")).toEqual(["10.0.0.1"]);
  } finally {
    const writer = openSync(fifo, "r+");
    for (const file of await Promise.all(blocked)) await file.close();
    closeSync(writer);
  }
  stopping.abort();
  expect(new Set(await Promise.all(silent))).toEqual(new Set(["ABORTED"]));
});
