import type { Tokens } from "../acl/tokens.js";
import type { Server } from "../rpc/caller.js";
import { RpcClient } from "../rpc/client.js";
import type { TlsCredentials } from "../rpc/tls/credentials.js";
import { requestCertificate } from "../rpc/tls/sign.js";
import { formatEndpoint } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import { hasCode, messageOf } from "../runtime/errors.js";
import { sleep } from "../runtime/wait.js";
import { count, type Findings } from "./findings.js";
import { addRule, RENEW_TOKEN, rule } from "./tokens.js";

const RPC_TIMEOUT_MS = 10_000;
const ONCE = { retry: false, timeoutMs: RPC_TIMEOUT_MS };
export const FIX_TLS = "make the CA, our certificate, the datacenter and the domain agree with the servers'";
export const FIX_LEADER =
  "start enough servers for a quorum and let them reach each other; `consul operator raft list-peers -stale` lists the voters";

export interface Access {
  tls: TlsCredentials;
  tokens: Tokens;
  localAddress: string | undefined;
}

/** A client for each server that answers, so that no failover can hide one that does not. */
export async function examineServers(
  context: Context,
  findings: Findings,
  servers: Server[],
  access: Access,
  withLeader: (rpc: RpcClient) => Promise<void>,
): Promise<void> {
  if (access.tls.awaitsCertificate && !(await getCertificate(context, findings, servers, access))) return;
  const asked = await Promise.all(
    servers.map(async (server) => {
      const rpc = new RpcClient(context, access);
      rpc.setServers([server]);
      const outcome: { leader?: string; error?: unknown } = await rpc.call("Status.Leader", {}, ONCE).then(
        (leader) => ({ leader }),
        (error: unknown) => ({ error }),
      );
      return { server, rpc, ...outcome };
    }),
  );
  try {
    const answering = asked.filter(({ error }) => !error);
    for (const { server, error } of asked)
      if (error) reportFailure(findings, server, error, answering.length > 0);
    if (answering.length === 0) return;
    findings.ok("rpc", `${answering.length} of ${count(servers.length, "server")} answered`);
    reportProtection(findings, access.tls, answering[0]!.server);

    const led = answering.find(({ leader }) => leader);
    if (!led)
      return findings.fault("leader", "the servers have no leader, so they accept no write", FIX_LEADER);
    findings.ok("leader", `the leader is ${led.leader}`);
    for (const { server, leader } of answering) {
      if (!leader)
        findings.warn("leader", `${server.name} knows no leader`, "let it reach the other servers");
    }
    await withLeader(led.rpc);
  } finally {
    await Promise.all(asked.map(({ rpc }) => hangUp(context, rpc)));
  }
}

/** If we exit while the server is still closing a stream, it logs the reset as an error. */
async function hangUp({ clock }: Context, rpc: RpcClient): Promise<void> {
  for (let waits = 0; waits < 100 && rpc.stats().abandoned > 0; waits++) await sleep(clock, 10);
  rpc.close();
}

function reportFailure(findings: Findings, server: Server, error: unknown, othersWork: boolean): void {
  const detail = messageOf(error);
  if (hasCode(error, "TLS_FAILED")) return findings.trouble(othersWork, "tls", detail, FIX_TLS);
  // A server that hangs up on plaintext, and advertises a CA, wants TLS.
  if (server.useTls && detail.includes("may require TLS")) {
    const fix = "set ca_file and verify_server_hostname, with cert_file and key_file or with auto_encrypt";
    return findings.trouble(othersWork, "tls", `${server.name} requires TLS, and none is configured`, fix);
  }
  findings.trouble(othersWork, "rpc", detail, `allow TCP from this machine to ${formatEndpoint(server)}`);
}

function reportProtection(findings: Findings, tls: TlsCredentials, server: Server): void {
  if (!tls.securerFor(server)) {
    if (!server.useTls) return findings.ok("tls", "not in use");
    const fix = "set ca_file and verify_server_hostname";
    return findings.warn("tls", "the servers offer TLS, and we send tokens and data in plaintext", fix);
  }
  if (tls.verifiesServerName) return findings.ok("tls", "the servers' certificates and names are verified");
  findings.warn("tls", "any agent's certificate would pass for a server's", "set verify_server_hostname");
}

async function getCertificate(
  { clock }: Context,
  findings: Findings,
  servers: Server[],
  { tls, tokens, localAddress }: Access,
): Promise<boolean> {
  try {
    const request = { credentials: tls, token: tokens.forAgent(), localAddress };
    const { pair, reply } = await requestCertificate(clock, servers, request);
    tls.useIssued(pair, reply.VerifyServerHostname);
    findings.ok("certificates", "auto_encrypt got a certificate");
    return true;
  } catch (error) {
    const detail = `auto_encrypt got no certificate: ${messageOf(error)}`;
    if (hasCode(error, "PERMISSION_DENIED")) {
      findings.fault("tokens", detail, addRule("the agent token", rule("node", tls.identity.node, "write")));
    } else if (hasCode(error, "TOKEN_NOT_FOUND")) findings.fault("tokens", detail, RENEW_TOKEN);
    else if (hasCode(error, "NO_LEADER")) findings.fault("leader", detail, FIX_LEADER);
    else if (hasCode(error, "CONNECTION_FAILED", "TLS_FAILED", "TIMEOUT")) {
      reportFailure(findings, servers.at(-1)!, error, false);
    } else
      findings.fault(
        "certificates",
        detail,
        "set auto_encrypt.allow_tls on the servers, and correct any dns_san or ip_san",
      );
    return false;
  }
}
