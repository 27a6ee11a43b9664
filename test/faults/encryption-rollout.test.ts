import { expect, test } from "vitest";
import { fileOf, newKey } from "../interop/secured-cluster.js";
import { eventually, startGoClient, startServer, startTsagent } from "../support/index.js";

test("encryption is turned on in a live pool, with each step understood by the one before", async () => {
  const encrypt = newKey();
  const steps = [
    {},
    { encrypt, encrypt_verify_incoming: false, encrypt_verify_outgoing: false },
    { encrypt, encrypt_verify_incoming: false, encrypt_verify_outgoing: true },
    { encrypt, encrypt_verify_incoming: true, encrypt_verify_outgoing: true },
  ];

  // Midway through a rolling restart, members are one step apart, and either side may be ahead.
  const meet = async (theirs: object, ours: object) => {
    const server = await startServer({ config: theirs });
    const args = ["--config-file", fileOf(ours), "--service", "web"];
    const agent = await startTsagent({ join: [server.address], args });
    await eventually(async () => expect(await server.passing("web")).toEqual([agent.name]));
    // A join through us tests TCP inwards, an event UDP inwards, and our leave UDP outwards.
    await startGoClient({ config: theirs, join: [agent.address] });
    await server.http.put("/v1/event/fire/hello");
    await eventually(async () => expect(await agent.http.get("/v1/event/list?name=hello")).toHaveLength(1));
    const metrics = (await agent.http.request("GET", "/v1/agent/metrics?format=prometheus")).text;
    expect(metrics).not.toMatch(/gossip_(undecryptable|malformed)\S* [1-9]/);
    await agent.process.stop();
    await eventually(async () => expect(await server.memberStatus(agent.name)).toBe("left"));
    expect(server.log).not.toMatch(/EventMemberFailed|Decrypt packet failed/);
  };
  await Promise.all(
    steps.slice(1).flatMap((step, before) => [meet(steps[before], step), meet(step, steps[before])]),
  );
});
