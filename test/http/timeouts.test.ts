import { once } from "node:events";
import { type AddressInfo, connect } from "node:net";
import { expect, test } from "vitest";
import { createListener } from "../../src/http/serving/listen.js";
import { loadHcl } from "../config/samples.js";
import { defer } from "../support/cleanup.js";

const REQUEST = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

/** Sends `text` to a listener under these keys of http_config. `closed` resolves when the listener hangs up. */
async function send(keys: string, text: string, answer: Parameters<typeof createListener>[2]) {
  const { http } = await loadHcl(`http_config { ${keys} }`);
  const server = createListener(undefined, http, answer);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const client = connect((server.address() as AddressInfo).port, "127.0.0.1").on("error", () => {});
  defer(() => void (client.destroy(), server.close()));
  const [accepted] = await once(server, "connection");
  client.write(text);
  return { client, closed: new Promise((resolve) => accepted.on("close", resolve)) };
}

// Each default is longer than these tests may take.
test.each([
  ['read_header_timeout = "100ms"', "GET / HTTP/1.1\r\n", "408"],
  ['read_timeout = "100ms"', "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nab", "408"],
  ['idle_timeout = "100ms" read_header_timeout = "1000h"', REQUEST, "200"],
])("%s closes a connection that stalls", { timeout: 9_000 }, async (keys, text, status) => {
  const { client } = await send(keys, text, (request, response) =>
    request.resume().on("end", () => response.end()),
  );
  expect(Buffer.concat(await client.toArray()).toString()).toContain(`HTTP/1.1 ${status}`);
});

test("write_timeout drops a caller who takes no answer, and spares one who waits for it", async () => {
  const keys = 'write_timeout = "50ms"';
  const stalled = await send(keys, REQUEST, (_, response) => response.end(Buffer.alloc(32 << 20)));
  await stalled.closed;

  const { client } = await send(keys, REQUEST, (_, response) => setTimeout(() => response.end("late"), 200));
  expect(String(await once(client, "data"))).toMatch(/200 OK.*late$/s);
});
