import { isIP } from "node:net";
import {
  asServer,
  type MemberIdentity,
  objectionTo,
  type PoolServer,
} from "../agent/membership/consul-tags.js";
import { type Answer, type Dialable, Dialer } from "../agent/membership/dialer.js";
import { isLive } from "../gossip/swim/peer-table.js";
import { sameAddress, tagsOf } from "../gossip/wire/node.js";
import type { PoolState } from "../gossip/wire/stream.js";
import { type Endpoint, formatEndpoint } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import { hasCode, messageOf } from "../runtime/errors.js";
import { resolveHost } from "../runtime/resolver.js";
import { asConfigKey, spell } from "../runtime/setting-error.js";
import { count, type Findings } from "./findings.js";
import type { PathTester } from "./path-tester.js";

/** More than any Raft cluster should have. It bounds what a peer's list can make us dial. */
const MAX_SERVERS = 16;

function liveServers({ records }: PoolState): PoolServer[] {
  return records.flatMap((record) => (isLive(record) && asServer(record.node)) || []).slice(0, MAX_SERVERS);
}

/** Asks every join address for its view of the pool, and gives the most useful one. */
export async function examineAddresses(
  context: Context,
  findings: Findings,
  tester: PathTester,
  targets: Dialable[],
): Promise<Answer | undefined> {
  let best: Answer | undefined;
  let answers = 0;
  const resolved: string[] = [];
  const resolve = async (name: string, signal: AbortSignal): Promise<string[]> => {
    const ips = await resolveHost(name, signal);
    resolved.push(`${name} is ${ips.join(", ")}`);
    return ips;
  };
  const failures = await new Dialer(context, tester.messenger, resolve).dial(targets, async (answer) => {
    answers++;
    if (!best || liveServers(best.state).length === 0) best = answer;
    return false;
  });

  if (targets.every((target) => "host" in target && isIP(target.host)))
    findings.ok("resolve", "only IP addresses were given");
  for (const target of targets) {
    if (!("find" in target)) continue;
    const found = await target.outcome?.catch(() => undefined);
    if (found) resolved.push(`${target.label} gives ${found.map(formatEndpoint).join(", ")}`);
  }
  for (const each of resolved) findings.ok("resolve", each);
  const connected = answers + failures.filter((error) => hasCode(error, "KEY_MISMATCH")).length;
  if (connected > 0) findings.ok("tcp", `${count(connected, "member")} answered`);
  for (const error of failures) {
    const detail = messageOf(error);
    if (hasCode(error, "KEY_MISMATCH")) {
      findings.trouble(answers > 0, "key", messageOf(error.cause ?? error), keyAdvice(detail));
    } else if (detail.startsWith("cannot look up")) {
      findings.trouble(connected > 0, "resolve", detail, "see Finding the pool in docs/configuration.md");
    } else if (detail.startsWith("cannot resolve")) {
      findings.trouble(
        connected > 0,
        "resolve",
        detail,
        "check the spelling and this machine's DNS, or give an IP",
      );
    } else {
      const fix =
        "check that an agent runs there, that this is its gossip port (8301), and that TCP to it is allowed";
      findings.trouble(connected > 0, "tcp", detail, fix);
    }
  }

  if (!best) return undefined;
  const { keyring } = tester.messenger;
  if (best.key) keyring?.use(best.key);
  findings.ok(
    "key",
    keyring ? "the pool accepts our gossip settings" : "the pool takes gossip without a key",
  );
  return best;
}

function keyAdvice(mismatch: string): string {
  return mismatch.includes("does not encrypt")
    ? "remove our key, or turn encryption on in the pool as docs/security.md describes"
    : "give the pool's key with --encrypt or --encrypt-file; `consul keyring -list` shows it";
}

/** The live servers, if the pool is one that would have us. */
export function examineDatacenter(findings: Findings, state: PoolState, us: MemberIdentity): PoolServer[] {
  for (const { node } of state.records.filter((record) => record.state !== "left")) {
    // Without our node ID, because `examineName` reports a clash of those.
    const objection = objectionTo(node, { ...us, nodeId: "none" });
    if (!objection) continue;
    const { dc } = tagsOf(node);
    if (dc && dc !== us.datacenter) {
      const detail = `member ${JSON.stringify(node.name)} is in datacenter ${JSON.stringify(dc)} and we are in "${us.datacenter}"`;
      findings.fault("datacenter", detail, `pass --datacenter ${dc}, or join another address`);
    } else findings.fault("datacenter", spell(objection, asConfigKey), "join another pool");
    return [];
  }
  const servers = liveServers(state);
  const members = count(state.records.filter(isLive).length, "live member");
  if (servers.length > 0)
    findings.ok(
      "datacenter",
      `${us.datacenter} has ${members}, ${count(servers.length, "server")} among them`,
    );
  else
    findings.fault(
      "datacenter",
      `the pool has ${members} and no server`,
      "start the servers, or join one of their addresses",
    );
  return servers;
}

export async function examineName(
  findings: Findings,
  tester: PathTester,
  state: PoolState,
  us: MemberIdentity & Endpoint,
): Promise<void> {
  const name = JSON.stringify(us.node);
  // The catalog ignores case.
  const hasOurName = (other: string): boolean => other.toLowerCase() === us.node.toLowerCase();
  const present = state.records.filter((record) => record.state !== "left");
  const twin = present.find(({ node }) => !hasOurName(node.name) && tagsOf(node).id === us.nodeId)?.node;
  if (twin) {
    const detail = `${JSON.stringify(twin.name)} at ${formatEndpoint(twin)} has our node ID ${us.nodeId}`;
    return findings.fault("name", detail, "give each agent its own --node-id and data directory");
  }

  const record = present.find(
    (each) => each.node.name === us.node || (isLive(each) && hasOurName(each.node.name)),
  );
  if (!record) return findings.ok("name", `${name} is free`);
  const { node } = record;
  const there = formatEndpoint(node);
  if (node.name === us.node && sameAddress(node, us))
    return findings.ok("name", `${name} is listed at our own address`);
  const wait = "wait, or choose another name with --node";
  if (!isLive(record))
    return findings.warn("name", `${name} failed at ${there}, and stays reserved for 30 s after that`, wait);

  const helper = liveServers(state)[0];
  const answers = await Promise.all([
    tester.pingOverTcp(node),
    helper && tester.pingThrough({ host: helper.host, port: helper.gossipPort }, node),
  ]);
  if (answers.some(Boolean) || node.name !== us.node) {
    const detail = `${JSON.stringify(node.name)} is held by a living member at ${there}`;
    return findings.fault("name", detail, "stop that agent, or choose another name with --node");
  }
  findings.warn(
    "name",
    `${name} is listed at ${there}, which is silent: the agent takes it over once others confirm that`,
    wait,
  );
}
