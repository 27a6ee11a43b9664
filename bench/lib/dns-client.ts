import { createSocket } from "node:dgram";
import { once } from "node:events";
import dnsPacket from "dns-packet";

const LIMIT_MS = 120_000;

/** Asks for a service's addresses, one question at a time. `ask` rejects unless there is an answer. */
export async function openDns(
  host: string,
  service: string,
): Promise<{ ask(): Promise<void>; close(): void }> {
  const socket = createSocket("udp4");
  socket.connect(8600, host);
  await once(socket, "connect");
  const query = dnsPacket.encode({
    type: "query",
    questions: [{ type: "A", name: `${service}.service.consul` }],
  });
  const signal = AbortSignal.timeout(LIMIT_MS);
  return {
    async ask() {
      socket.send(query);
      const [reply] = (await once(socket, "message", { signal })) as [Buffer];
      if (reply.readUInt16BE(6) === 0) throw new Error("a DNS reply held no answer");
    },
    close: () => void socket.close(),
  };
}
