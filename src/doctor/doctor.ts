import { configuredSteps } from "../agent/configured.js";
import { keysWith } from "../agent/enrolment/introduction.js";
import { checkEnrolment } from "../agent/enrolment/settings.js";
import { initialAddress } from "../agent/membership/advertise.js";
import { configuredTargets, DEFAULT_GOSSIP_PORT } from "../agent/membership/options.js";
import type { AgentOptions } from "../agent/options.js";
import { resolveSettings, type AgentSettings } from "../agent/settings.js";
import { Tokens } from "../acl/tokens.js";
import { Sockets } from "../gossip/sockets.js";
import { Envelope } from "../gossip/wire/envelope.js";
import { Keyring } from "../gossip/wire/keyring.js";
import type { Server } from "../rpc/caller.js";
import { canonicalIp, type Endpoint, isLoopback, isUnspecified } from "../runtime/address.js";
import { type Context, createContext } from "../runtime/context.js";
import { hasCode, messageOf } from "../runtime/errors.js";
import type { SettingNamer } from "../runtime/setting-error.js";
import { examineCertificates } from "./certificates.js";
import { examineAutoConfig, LoginTrial } from "./enrolment.js";
import { type Finding, Findings } from "./findings.js";
import { examineAddresses, examineDatacenter, examineName } from "./pool.js";
import { type Advertisement, examineReachability } from "./reachability.js";
import { PathTester } from "./path-tester.js";
import type { Reads } from "./reads.js";
import { type Access, examineServers } from "./servers.js";
import { recall } from "./stored.js";
import { examineTokens } from "./tokens.js";

/** Why an agent with these options would fail to join or to sync. It never joins, and stores nothing. */
export async function diagnose(
  options: AgentOptions,
  reads: Reads,
  nameSetting: SettingNamer,
): Promise<Finding[]> {
  const context = createContext({ nameSetting });
  const findings = new Findings();
  const settings = resolveSettings(options);
  configuredSteps(settings);
  checkEnrolment(settings);
  const remembered = recall(settings);
  const tls = examineCertificates(context, findings, settings);
  const tokens = new Tokens(settings.acl?.tokens, remembered.tokens());
  const access = tls && { tls, tokens, localAddress: boundIp(settings) };
  if (!settings.acl?.login) findings.ok("login", "not in use");
  if (!settings.autoConfig) findings.ok("auto-config", "not in use");
  const given =
    settings.autoConfig && access && (await examineAutoConfig(context, findings, settings, access));
  if (settings.autoConfig && !given) return findings.list();
  if (given) {
    tokens.grant("agent", given.grant.agentToken);
    tls!.useIssued(given.grant.pair, given.grant.verifyServerHostname);
  }

  const held = remembered.keys();
  const keys = given ? keysWith(given.grant, given.isFresh, held, settings.encrypt) : held;
  const envelope = new Envelope({
    keyring: keys.length > 0 ? new Keyring(keys) : undefined,
    verifyIncoming: settings.encryptVerifyIncoming ?? given?.grant.verifyIncoming,
    verifyOutgoing: settings.encryptVerifyOutgoing ?? given?.grant.verifyOutgoing,
  });
  const opened = await openPort(context, findings, settings, envelope);
  if (!opened) return findings.list();

  const { tester, sockets, listener } = opened;
  try {
    const targets = await configuredTargets({ ...settings, join: given?.join ?? settings.join });
    const answer = await examineAddresses(context, findings, tester, targets);
    if (!answer) return findings.list();
    const identity = { node: settings.node, nodeId: remembered.nodeId(), datacenter: settings.datacenter };
    const servers = examineDatacenter(findings, answer.state, identity);
    const towards = (isLoopback(answer.peer.host) && servers[0]) || answer.peer;
    const address = await advertisedAddress(settings, sockets, towards);

    if (listener)
      await examineReachability(findings, tester, servers, { ...address, name: settings.node, listener });
    await examineName(findings, tester, answer.state, { ...identity, ...address });
    if (access && servers.length > 0)
      await examineAccess(context, findings, settings, { servers, access, reads });
    return findings.list();
  } finally {
    await sockets.close();
  }
}

async function examineAccess(
  context: Context,
  findings: Findings,
  settings: AgentSettings,
  { servers, access, reads }: { servers: Server[]; access: Access; reads: Reads },
): Promise<void> {
  const login = new LoginTrial(context, findings, settings, servers, access);
  try {
    const certificateNeedsLogin = access.tls.awaitsCertificate && !access.tokens.forAgent();
    if (certificateNeedsLogin && !(await login.logIn())) return;
    await examineServers(context, findings, servers, access, async (rpc) => {
      if (await login.logIn()) await examineTokens(findings, rpc, settings, access.tokens, reads);
    });
  } finally {
    await login.end();
  }
}

interface OpenPort {
  sockets: Sockets;
  tester: PathTester;
  /** Undefined if a stranger has the gossip port, which leaves no way to test what arrives there. */
  listener: Advertisement["listener"] | undefined;
}

/** Listens on the gossip port, or on any other if that is taken. */
async function openPort(
  context: Context,
  findings: Findings,
  settings: AgentSettings,
  envelope: Envelope,
): Promise<OpenPort | undefined> {
  const { bind, node, port = DEFAULT_GOSSIP_PORT } = settings;
  try {
    const sockets = await Sockets.bind(context, bind, port);
    findings.ok("port", `gossip port ${sockets.port} is free`);
    return { sockets, tester: new PathTester(context, sockets, envelope), listener: "doctor" };
  } catch (error) {
    if (!hasCode(error, "ADDRESS_IN_USE")) {
      findings.fault("port", messageOf(error), "give --bind an address of this machine, or leave it out");
      return undefined;
    }
  }
  const sockets = await Sockets.bind(context, bind, 0);
  const tester = new PathTester(context, sockets, envelope);
  if (await tester.pingOverTcp({ name: node, host: boundIp(settings) ?? "127.0.0.1", port })) {
    findings.ok("port", `an agent named ${JSON.stringify(node)} is running on gossip port ${port}`);
    return { sockets, tester, listener: "agent" };
  }
  const fix =
    "choose another with --serf-lan-port. If that is the agent in question, give its --node and its key";
  findings.fault("port", `gossip port ${port} is in use`, fix);
  return { sockets, tester, listener: undefined };
}

function boundIp({ bind }: AgentSettings): string | undefined {
  return bind && !isUnspecified(bind) ? canonicalIp(bind) : undefined;
}

/** As the agent would choose it. */
async function advertisedAddress(
  settings: AgentSettings,
  sockets: Sockets,
  peer: Endpoint,
): Promise<Endpoint & { direct: boolean }> {
  const listenPort = settings.port === 0 ? sockets.port : (settings.port ?? DEFAULT_GOSSIP_PORT);
  const source = boundIp(settings) ?? (await sockets.sourceFor(peer));
  const { host, port, guessed } = initialAddress(settings, listenPort);
  if (guessed && source) return { host: canonicalIp(source), port, direct: true };
  return { host, port, direct: host === source && port === listenPort };
}
