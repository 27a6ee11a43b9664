// The entry of the engine that applications get unless they ask for HTTP, DNS, a login, auto_config or a join by lookup.
import type { MessagePort } from "node:worker_threads";
import { Engine } from "./engine.js";

export function serve(port: MessagePort, linePort?: MessagePort): void {
  new Engine(port, { linePort }).listen();
}
