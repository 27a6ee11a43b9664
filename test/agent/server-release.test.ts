import { expect, test } from "vitest";
import { ServerRelease } from "../../src/agent/server-release.js";
import { holds, serviceEntry } from "../../src/catalog/entries.js";

const entry = serviceEntry({ id: "web", name: "web", ports: [{ name: "http", port: 80, default: true }] });

test.each([
  { builds: ["1.22.0:abc", "2.0.4:def"], sent: { Port: 0, Ports: entry.Ports } },
  { builds: ["1.22.0:abc", "1.21.5+ent:def"], sent: { Port: 80, Ports: undefined } },
  { builds: [undefined], sent: { Port: 80, Ports: undefined } },
])("servers of $builds get $sent", ({ builds, sent }) => {
  const release = new ServerRelease();
  release.update(builds);
  const check = { Check: { Verb: "get" } };
  const write = (Service: object) => ({ Ops: [check, { Service: { Verb: "set", Service } }] });
  expect(release.adapt("Txn.Apply", write(entry))).toEqual(write({ ...entry, ...sent }));
  expect(release.adapt("Catalog.Register", { Service: entry })).toEqual({ Service: { ...entry, ...sent } });
});

test("a newer field counts in a comparison only if the server has it, and then also when we have dropped it", () => {
  const { Ports, ...plain } = entry;
  const unset = { Ports: null, SocketPath: "", Locality: null };
  expect(holds(plain, entry)).toBe(true);
  expect(holds({ ...plain, ...unset }, plain)).toBe(true);
  expect(holds({ ...plain, ...unset, Ports }, entry)).toBe(true);
  expect(holds({ ...plain, ...unset }, entry)).toBe(false);
  expect(holds({ ...plain, ...unset, SocketPath: "/a" }, plain)).toBe(false);
  expect(holds({ ...plain, ...unset, Locality: { Region: "a", Zone: "" } }, plain)).toBe(false);
});
