// Fetches one of the releases that CI runs, and prints its path.
import { CONSUL, fetchRelease, NOMAD } from "./lib/peers.js";
import { condaForge } from "./peers/conda.js";
import { debian11 } from "./peers/debian.js";

const PEERS = [
  { ...CONSUL, source: condaForge() },
  { program: "consul", version: "1.8.7", source: debian11 },
  { ...NOMAD, source: condaForge() },
  ...["22", "24", "26"].map((version) => ({ program: "node", version, source: condaForge() })),
].map((peer) => ({ ...peer, name: `${peer.program}-${peer.version}` }));

try {
  const peer = PEERS.find(({ name }) => name === process.argv[2]);
  if (!peer) throw new Error(`Name one of ${PEERS.map(({ name }) => name).join(", ")}.`);
  console.log(await fetchRelease(peer, { sources: [peer.source] }));
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
}
