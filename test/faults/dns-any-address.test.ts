import { expect, test } from "vitest";
import { portSharing } from "../../src/dns/address-sockets.js";
import { eventually, Network, spawnProcess, startServer, startTsagent } from "../support/index.js";

/** One try, from a connected socket, which hears a reply only from the address that it asked. */
const ASK = `
const [server, name] = process.argv.slice(1);
const resolver = new (require("node:dns").promises.Resolver)({ timeout: 10000, tries: 1 });
resolver.setServers([server]);
resolver.resolve4(name).then((ips) => console.log("answer:", ips[0]), (error) => console.log("answer:", error.code));
`;

test.each([
  ["0.0.0.0", []],
  ["::", ["fd00:200::53", "fd00:200::54"]],
])("DNS on %s answers from the address that was asked, also one added later", async (dns, ipv6) => {
  const network = await Network.create();
  const [serverHost, host, client] = await network.addHosts(3);
  const addAddress = (ip: string, to = host) =>
    to.configure(`address add dev eth0 ${ip}/${ip.includes(":") ? "64 nodad" : "24"}`);
  await addAddress("10.200.0.53");
  await addAddress("fd00:200::3", client);
  const server = await startServer({ host: serverHost });
  const args = ["--hcl", `addresses { dns = "${dns}" }`, "--dns-port", "8600"];
  const agent = await startTsagent({ host, join: [server.address], args });
  await agent.process.whileRunning(() => agent.http.get("/v1/tsagent/ready"));

  const ask = async (ip: string) => {
    const target = ip.includes(":") ? `[${ip}]:8600` : `${ip}:8600`;
    const asking = spawnProcess(process.execPath, ["-e", ASK, target, `${server.name}.node.consul`], {
      host: client,
    });
    await asking.waitForOutput("answer:");
    expect(asking.output).toContain(`answer: ${server.ip}`);
  };
  await ask("10.200.0.53");
  for (const ip of ["10.200.0.54", ...ipv6]) {
    await addAddress(ip);
    // With no wildcard socket, an address is served from the next look at the interfaces.
    await (portSharing() ? ask(ip) : eventually(() => ask(ip)));
  }
  await ask(host.ip);
});
