import { once } from "node:events";
import { inheritedEnvironment } from "../runtime/environment.js";
import { errnoOf } from "../runtime/errors.js";

const MAX_OUTPUT_BYTES = 64 * 1024;

/** The words on a command's standard output. Its standard error is dropped, since that may repeat its arguments. */
export async function addressesPrintedBy(
  [program, ...args]: string[],
  signal: AbortSignal,
): Promise<string[]> {
  signal.throwIfAborted();
  const child = process.getBuiltinModule("node:child_process").spawn(program!, args, {
    stdio: ["ignore", "pipe", "ignore"],
    env: inheritedEnvironment(),
    detached: process.platform !== "win32",
  });
  await once(child, "spawn").catch((error: unknown) => {
    throw new Error(`it cannot be started: ${errnoOf(error)}`);
  });
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text: string) => {
    output += text;
    if (output.length > MAX_OUTPUT_BYTES) child.stdout.destroy();
  });
  const [status, signalName] = await once(child, "close", { signal }).catch(() => {
    child.stdout.destroy();
    try {
      process.kill(-child.pid!, "SIGKILL");
    } catch {
      child.kill("SIGKILL"); // Windows has no process groups.
    }
    throw signal.reason;
  });
  if (output.length > MAX_OUTPUT_BYTES) throw new Error(`it printed more than ${MAX_OUTPUT_BYTES} bytes`);
  if (status !== 0)
    throw new Error(`it ended with ${signalName ?? `status ${status}`}. Run it by hand to see why`);
  const words = output.match(/[^\s,]+/g);
  if (!words) throw new Error("it printed no address");
  return words;
}
