/** Each story's messages are in stories/. After a deliberate change, run with -u and read the diff. */
import { expect, test } from "vitest";
import { messages } from "../../src/gossip/wire/messages.js";
import { serfMessages } from "../../src/gossip/wire/serf-messages.js";
import { ipToBytes } from "../../src/runtime/address.js";
import { KEYS, Stage } from "./stage.js";

test("join", async () => {
  const stage = await Stage.open();
  await stage.step("The agent starts", () => stage.membership.start());
  await expect(stage.transcript).toMatchFileSnapshot("stories/join.txt");
});

test("refute", async () => {
  const stage = await Stage.open();
  await stage.joinQuietly();
  const accusation = (kind, Incarnation: number) =>
    messages.encode(kind, { Node: "agent", From: "other", Incarnation });

  await stage.serverSends("Someone suspects the agent", accusation("suspect", 1));
  await stage.serverSends("The same suspicion comes round again", accusation("suspect", 1));
  await stage.serverSends("Someone declares it dead", accusation("dead", 2));
  await stage.serverSays(
    serfMessages.encode("leave", { Node: "agent", LTime: 100n }),
    "An operator forces it out",
  );

  await expect(stage.transcript).toMatchFileSnapshot("stories/refute.txt");
});

test("leave", async () => {
  const stage = await Stage.open();
  await stage.joinQuietly();
  await stage.step("The agent leaves", () => stage.membership.leave());

  const blocked = await Stage.open();
  await blocked.joinQuietly();
  blocked.network.block((_from, _to, protocol) => protocol === "udp");
  await blocked.step("It leaves while all UDP is lost", () => blocked.membership.leave(), 450);

  await expect(`${stage.transcript}\n${blocked.transcript}`).toMatchFileSnapshot("stories/leave.txt");
});

test("key rotation", async () => {
  const nameOf = (key: string) => (key === KEYS.old ? "old" : "new");
  const saveKeys = async (keys: string[]) =>
    void stage.lines.push(`  agent stores [${keys.map(nameOf).join(", ")}]`);
  const stage: Stage = await Stage.open({ keys: [KEYS.old], saveKeys });
  await stage.joinQuietly();
  let LTime = 0n;
  const operator = (verb: string, key: keyof typeof KEYS) => {
    const Payload = serfMessages.encode("keyRequest", { Key: Buffer.from(KEYS[key], "base64") });
    const asker = { Addr: ipToBytes(stage.server.host.ip), Port: 8301, Timeout: 3_200_000_000n };
    const query = serfMessages.encode("query", {
      ...asker,
      LTime: ++LTime,
      Name: `_serf_${verb}-key`,
      Payload,
    });
    return stage.serverSays(query, `An operator asks to ${verb} the ${key} key`);
  };

  await operator("use", "new");
  await operator("install", "new");
  await operator("remove", "old");
  await operator("use", "new");
  await operator("remove", "old");

  await expect(stage.transcript).toMatchFileSnapshot("stories/key-rotation.txt");
});
