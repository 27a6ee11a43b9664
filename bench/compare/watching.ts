// Runs on the Node that is measured. Prints the time from a change of the large service to a woken library watcher.
import type { startAgent } from "../../src/index.js";
import { HttpConnection } from "../lib/http-client.js";
import { timeChanges } from "./changes.js";

const options = JSON.parse(process.argv[2]!) as { join: [string]; bind: string; node: string };
const library = (await import(new URL("../../dist/index.js", import.meta.url).href)) as {
  startAgent: typeof startAgent;
};
const writer = await HttpConnection.open(options.join[0]);
const agent = await library.startAgent(options);
const watch = agent.watch("large");
await watch.next();
await timeChanges(writer, () => watch.next());
console.log(await timeChanges(writer, () => watch.next()));
await agent.leave();
writer.close();
