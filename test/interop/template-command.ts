import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { type Consul, eventually, tempDir } from "../support/index.js";
import { spawnRun } from "./run-command.js";

/** Prints the file when it starts and at each signal. */
const READER = `
  for name in HUP USR2; do trap "echo $name \\"\\$(cat $0)\\"" $name; done
  echo start "$(cat $0)"
  while read -r _ || [ -e /proc/$PPID ]; do :; done`;

/** `tsagent run` with one template, around a shell script that gets the rendered file as $0. */
export function runTemplate(server: Consul, template: string, flags: string[] = [], script = READER) {
  const folder = tempDir();
  const [source, file] = [join(folder, "in.liquid"), join(folder, "out.conf")];
  writeFileSync(source, template);
  const agent = spawnRun(
    server.address,
    ["--template", `${source}:${file}`, ...flags],
    ["sh", "-c", script, file],
  );
  const seen = () => agent.process.stdout.split("\n").slice(0, -1);
  return {
    ...agent,
    file,
    seen,
    text: () => readFileSync(file, "utf8"),
    hasSeen: (...lines: string[]) => eventually(() => expect(seen()).toEqual(lines)),
  };
}

/** For /v1/catalog/register: an instance on a node that has no agent. */
export function registration(
  service: string,
  port: number,
  { status = "passing", output = "", tags = [] as string[] } = {},
) {
  const ID = `${service}-${port}`;
  return {
    Node: "external",
    Address: "127.0.0.1",
    Service: { ID, Service: service, Port: port, Tags: tags },
    Check: { CheckID: ID, Name: ID, ServiceID: ID, Status: status, Output: output },
  };
}
