import { expect, test } from "vitest";
import { Messenger } from "../../src/gossip/messenger.js";
import { Envelope } from "../../src/gossip/wire/envelope.js";
import { messages } from "../../src/gossip/wire/messages.js";
import { createContext } from "../../src/runtime/context.js";
import { TsagentError } from "../../src/runtime/errors.js";

test.each([
  { code: "MALFORMED", counted: 1 },
  { code: "CLOSED", counted: 0 },
])(
  "a peer is told of a refusal with $code, which counts as $counted malformed",
  async ({ code, counted }) => {
    const context = createContext();
    let wire;
    const messenger = new Messenger(context, { listen: (handlers) => (wire = handlers) }, new Envelope());
    messenger.listen({ stream: () => Promise.reject(new TsagentError(code, "no")) });

    const reply = await wire.stream(messages.encode("ping", { SeqNo: 1 }));

    expect(messages.decode(reply).body).toEqual({ Error: "no" });
    expect(context.counters.get("gossip_malformed")).toBe(counted);
  },
);
