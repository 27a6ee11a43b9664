import { createSocket } from "node:dgram";
import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import { formatEndpoint } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";
import type { Attempt, Outcome, ProbeOf } from "./attempt.js";
import { dialFailure, parseTarget, reasonOf } from "./dial.js";

/** Sends an empty datagram. Only a refusal fails: many UDP services answer nothing, so silence passes. */
export async function checkUdp(probe: ProbeOf<"udp">, { signal }: Attempt): Promise<Outcome> {
  const target = parseTarget(probe.address);
  const { address, family } = await new Promise<LookupAddress>((resolve, reject) => {
    const timedOut = new TsagentError("TIMEOUT", `dial udp: lookup ${target.host}: i/o timeout`);
    if (signal.aborted) return reject(timedOut);
    signal.addEventListener("abort", () => reject(timedOut));
    lookup(target.host, { verbatim: false }).then(resolve, (error) =>
      reject(dialFailure("udp", target, error)),
    );
  });

  return new Promise((resolve) => {
    const socket = createSocket({ type: family === 6 ? "udp6" : "udp4", signal });
    const pass = (): void => resolve({ status: "passing", output: `UDP connect ${probe.address}: Success` });
    const fail = (error: unknown): void => {
      const output = `read udp ${formatEndpoint({ ...target, host: address })}: read: ${reasonOf(error)}`;
      resolve({ status: "critical", output });
    };
    socket.on("message", pass).on("close", pass).on("error", fail);
    socket.on("connect", () => socket.send("", (error) => error && fail(error)));
    socket.connect(target.port, address);
  });
}
