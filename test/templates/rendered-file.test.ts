import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Readings } from "../../src/templates/readings.js";
import { MAX_READS, RenderedFile } from "../../src/templates/rendered-file.js";
import { tempDir } from "../support/temp.js";

/** Watches that the test answers by hand, by the name of the key or service. */
function manualWatches() {
  const listeners = new Map();
  const watch = ({ args }, listener) => {
    const name = args.Key ?? args.ServiceName;
    listeners.set(name, listener);
    return () => listeners.delete(name);
  };
  return {
    readings: new Readings({ watch } as never),
    watched: () => [...listeners.keys()],
    setKey: (Key: string, value: string, staleSince?: number) =>
      listeners.get(Key)({ reply: { Entries: [{ Key, Value: Buffer.from(value) }] }, staleSince }),
    setInstances: (name: string, ...services: object[]) =>
      listeners.get(name)({
        reply: { Nodes: services.map((Service) => ({ Node: { Node: "n" }, Service, Checks: [] })) },
      }),
  };
}

function load(text: string) {
  const [source, destination] = ["in", "out"].map((name) => join(tempDir(), name));
  writeFileSync(source, text);
  return RenderedFile.load({ source, destination });
}

test("names from other data are watched together, and only while they are read", async () => {
  const { readings, watched, setKey } = manualWatches();
  const file = await load(
    '{% assign names = kv.list | split: "," %}{% for n in names %}{{ kv[n] }}{% endfor %}',
  );
  expect(await file.update(readings)).toEqual({ held: 'kv["list"]: no answer yet' });
  setKey("list", "a,b");
  await file.update(readings);
  expect(watched()).toEqual(["list", "a", "b"]);
  setKey("a", "1");
  setKey("b", "2");
  expect(await file.update(readings)).toBe("written");

  setKey("list", "b", 0);
  expect(await file.update(readings)).toEqual({ held: 'kv["list"]: the answer may be out of date' });
  expect(readFileSync(file.path, "utf8")).toBe("12");
  setKey("list", "b");
  await file.update(readings);
  expect([readFileSync(file.path, "utf8"), watched()]).toEqual(["2", ["list", "b"]]);
});

test("a template that reads too many names fails, and watches no more than the cap", async () => {
  const { readings, watched, setKey } = manualWatches();
  const file = await load("{% for n in (1..1000) %}{{ kv[n] }}{% endfor %}");
  await file.update(readings);
  for (const key of watched()) setKey(key, "");
  await expect(file.update(readings)).rejects.toThrow(`in:1: it reads more than ${MAX_READS}`);
  expect(watched().length).toBe(MAX_READS);
});

test("a named port is a change, and the order of instances or metadata is none", () => {
  const { readings, setInstances } = manualWatches();
  const reading = readings.open("services", "api");
  const withPort = (Port: number) => ({ ID: "a", Port: 80, Ports: [{ Name: "admin", Port }] });
  setInstances("api", { ID: "b", Meta: { y: "", x: "" } }, withPort(81));
  expect(reading.value!.map(({ id, meta }) => [id, ...Object.keys(meta)])).toEqual([["a"], ["b", "x", "y"]]);
  let changes = 0;
  readings.changed.on(() => changes++);
  setInstances("api", withPort(81), { ID: "b", Meta: { x: "", y: "" } });
  expect(changes).toBe(0);
  setInstances("api", withPort(82), { ID: "b", Meta: { x: "", y: "" } });
  expect(changes).toBe(1);
});
