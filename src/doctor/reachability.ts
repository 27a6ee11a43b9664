import type { PoolServer } from "../agent/membership/consul-tags.js";
import { formatEndpoint } from "../runtime/address.js";
import { messageOf } from "../runtime/errors.js";
import { count, type Findings } from "./findings.js";
import type { NamedEndpoint, PathTester } from "./path-tester.js";

/** Where the agent would tell the pool to find it. */
export interface Advertisement extends NamedEndpoint {
  /** Whether this is the address that our packets leave from, with no mapping in between. */
  readonly direct: boolean;
  /** Who has the gossip port: doctor, or an agent that is already running under our name. */
  readonly listener: "doctor" | "agent";
}

interface Path {
  server: NamedEndpoint;
  tcpError?: unknown;
  /** A datagram that the server sent to our advertised address arrived. */
  inward?: boolean;
  /** The server answered our datagram, and the answer arrived. */
  roundTrip?: boolean;
}

async function testPath(tester: PathTester, server: NamedEndpoint, us: Advertisement): Promise<Path> {
  if (us.listener === "agent") {
    return {
      server,
      inward: await tester.pingThrough(server, us),
      roundTrip: await tester.pingOverUdp(server),
    };
  }
  try {
    // In this order, because our own datagram would open a way back through a stateful firewall.
    return {
      server,
      inward: await tester.hearsFrom(server, us),
      roundTrip: await tester.pingOverUdp(server),
    };
  } catch (tcpError) {
    return { server, tcpError };
  }
}

/** Gossip needs UDP and TCP in both directions, at the addresses that members advertise. */
export async function examineReachability(
  findings: Findings,
  tester: PathTester,
  servers: PoolServer[],
  us: Advertisement,
): Promise<void> {
  const paths = await Promise.all(
    servers.map(({ name, host, gossipPort }) => testPath(tester, { name, host, port: gossipPort }, us)),
  );
  const connected = paths.filter(({ tcpError }) => !tcpError);
  for (const { server, tcpError } of paths.filter((path) => path.tcpError)) {
    const fix = `allow TCP to ${formatEndpoint(server)}, or have that server advertise an address that we can reach`;
    findings.trouble(connected.length > 0, "tcp", `server ${server.name}: ${messageOf(tcpError)}`, fix);
  }

  const address = formatEndpoint(us);
  const heard = connected.filter(({ inward }) => inward);
  const answered = connected.filter(({ roundTrip }) => roundTrip);
  if (heard.length > 0)
    findings.ok("udp-in", `datagrams from ${count(heard.length, "server")} reach ${address}`);
  if (answered.length > 0) findings.ok("udp-out", `our datagrams reach ${count(answered.length, "server")}`);

  for (const { server, inward, roundTrip } of connected) {
    const theirs = `${server.name} (${formatEndpoint(server)})`;
    if (us.listener === "agent" && !inward && !roundTrip) {
      const detail = `${theirs} does not answer UDP, and beside a running agent the direction cannot be told`;
      findings.trouble(answered.length > 0, "udp-out", detail, "stop the agent and run doctor again");
    } else if (!inward && roundTrip && !us.direct) {
      const fix = `set --advertise to an IP and port that the pool can reach, and map both UDP and TCP to ours`;
      findings.trouble(heard.length > 0, "advertise", `${theirs} cannot reach us at ${address}`, fix);
    } else if (!inward) {
      const fix = `allow UDP from every member to ${address}; a container runtime maps UDP apart from TCP`;
      findings.trouble(heard.length > 0, "udp-in", `no datagram from ${theirs} reaches ${address}`, fix);
    } else if (!roundTrip) {
      const fix = "allow UDP from this machine to the gossip port of every member";
      findings.trouble(answered.length > 0, "udp-out", `our datagrams do not reach ${theirs}`, fix);
    }
  }

  if (heard.length === 0) return;
  // No member can be made to dial us, so this is the nearest test of inward TCP.
  const listens = us.listener === "agent" ? await tester.pingOverTcp(us) : await tester.listensAt(us);
  if (listens) return findings.ok("advertise", `the servers reach us at ${address}`);
  const fix = "map TCP as well as UDP. If the mapping just cannot be used from inside, ignore this";
  findings.warn("advertise", `UDP reaches us at ${address}, but our own TCP connection to it does not`, fix);
}
