import { formatDuration } from "../codec/duration.js";
import { runCommand } from "../runtime/command.js";
import { messageOf } from "../runtime/errors.js";
import type { Attempt, Outcome, ProbeOf } from "./attempt.js";

/** Nagios's convention: 0 passes, 1 warns, and anything else is critical. */
export async function checkScript(probe: ProbeOf<"script">, attempt: Attempt): Promise<Outcome> {
  const { clock, signal, outputMaxSize, timeoutMs } = attempt;
  try {
    const { exitCode, killed, output } = await runCommand(clock, probe.args, { signal, outputMaxSize });
    if (killed) {
      const timedOut = `Timed out (${formatDuration(timeoutMs)}) running check`;
      return { status: "critical", output: output ? `${timedOut}\n\n${output}` : timedOut, immediate: true };
    }
    if (exitCode === 0) return { status: "passing", output };
    return { status: exitCode === 1 ? "warning" : "critical", output };
  } catch (error) {
    return { status: "critical", output: messageOf(error), immediate: true };
  }
}
