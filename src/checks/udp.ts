import { createSocket } from "node:dgram";
import { formatEndpoint } from "../runtime/address.js";
import type { Attempt, Outcome, ProbeOf } from "./attempt.js";
import { lookUp, parseCheckAddress, reasonOf } from "./dial.js";

/** Sends an empty datagram. Only a refusal fails: many UDP services answer nothing, so silence passes. */
export async function checkUdp(probe: ProbeOf<"udp">, { signal }: Attempt): Promise<Outcome> {
  const target = parseCheckAddress(probe.address);
  const [address = ""] = await lookUp("udp", target.host, signal);

  return new Promise((resolve) => {
    const socket = createSocket({ type: address.includes(":") ? "udp6" : "udp4", signal });
    const pass = (): void => resolve({ status: "passing", output: `UDP connect ${probe.address}: Success` });
    const fail = (error: unknown): void => {
      const output = `read udp ${formatEndpoint({ ...target, host: address })}: read: ${reasonOf(error)}`;
      resolve({ status: "critical", output });
    };
    socket.on("message", pass).on("close", pass).on("error", fail);
    socket.on("connect", () => {
      socket.send("", (error) => {
        if (error) fail(error);
      });
    });
    socket.connect(target.port, address);
  });
}
