import { TsagentError } from "../../runtime/errors.js";
import { Topic } from "../../runtime/topic.js";
import type { ProbeResult } from "./pinger.js";

/** Probes in a row that only TCP answered. Mere packet loss almost never gets this far. */
const TCP_ONLY_PROBES = 3;

/** Detects blocked UDP. TCP pings keep such a member alive, so nothing else would show that it hears no gossip. */
export class UdpWatch {
  readonly changed = new Topic();
  problem: TsagentError | undefined;
  #tcpOnlyProbes = 0;
  #packetsMeanwhile = 0;

  sawPacket(): void {
    this.#packetsMeanwhile++;
  }

  sawProbe({ via }: ProbeResult, port: number): void {
    if (via === undefined) return;
    this.#tcpOnlyProbes = via === "tcp" ? this.#tcpOnlyProbes + 1 : 0;
    if (this.#tcpOnlyProbes <= 1) this.#packetsMeanwhile = 0;
    const broken = this.#tcpOnlyProbes >= TCP_ONLY_PROBES;
    if (broken === (this.problem !== undefined)) return;
    const fault =
      this.#packetsMeanwhile > 0
        ? "UDP reaches us but ours does not get out: allow outbound UDP to the members' gossip ports"
        : `no UDP reaches us: allow inbound UDP to port ${port}, and check that outbound UDP is allowed too`;
    this.problem = broken
      ? new TsagentError("CONNECTION_FAILED", `members answer only over TCP; ${fault}`)
      : undefined;
    this.changed.emit();
  }
}
