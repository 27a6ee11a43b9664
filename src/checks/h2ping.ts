import type { ClientHttp2Session } from "node:http2";
import { messageOf } from "../runtime/errors.js";
import type { Attempt, Outcome, ProbeOf } from "./attempt.js";
import { parseCheckAddress, reasonOf } from "./dial.js";
import { openHttp2 } from "./http2.js";

export async function checkH2Ping(probe: ProbeOf<"h2ping">, attempt: Attempt): Promise<Outcome> {
  let session: ClientHttp2Session;
  try {
    // Unlike the other kinds, this one uses TLS unless it is told not to.
    session = await openHttp2(
      parseCheckAddress(probe.address),
      { ...probe, useTls: probe.useTls ?? true },
      attempt,
    );
  } catch (error) {
    return { status: "critical", output: `Failed to dial to ${probe.address}: ${messageOf(error)}` };
  }
  return new Promise((resolve) => {
    const fail = (reason: string): void => {
      const why = attempt.signal.aborted ? "context deadline exceeded" : reason;
      resolve({ status: "critical", output: `HTTP2 ping failed: ${why}` });
    };
    session.on("error", (error) => fail(reasonOf(error)));
    session.on("close", () => fail("unexpected EOF"));
    session.once("connect", () => {
      if (session.destroyed) return;
      // A failed ping is reported by the session's `error` or `close`, which gives a better reason.
      session.ping((error) => {
        if (!error) resolve({ status: "passing", output: "HTTP2 ping was successful" });
      });
    });
  });
}
