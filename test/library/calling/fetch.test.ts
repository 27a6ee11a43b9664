import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createSecureServer } from "node:http2";
import { createServer } from "node:net";
import { gzipSync } from "node:zlib";
import axios from "axios";
import { describe, expect, test, vi } from "vitest";
import { Authority } from "../../rpc/tls/authority.js";
import { defer } from "../../support/cleanup.js";
import { eventually } from "../../support/eventually.js";
import { flushPromises } from "../../support/manual-clock.js";
import { closedPort, favoured, instanceAt, serve, stage, undiciAgent } from "./stage.js";

const API = "http://api.service.consul";
const text = async (reply: Promise<Response>) => (await reply).text();
const hangUp = (request) => request.socket.destroy();
const status = (code: number) => (_request, response) => response.writeHead(code).end("sorry");
const streamed = (...chunks: string[]) => ({
  body: ReadableStream.from(chunks.map((chunk) => Buffer.from(chunk))),
  duplex: "half",
});

describe("as fetch does", () => {
  test("it sends the caller's host, path, headers and body, and decodes the answer", async () => {
    const api = await serve((_, response) =>
      response.setHeader("Content-Encoding", "gzip").end(gzipSync("hi")),
    );
    const { fetch } = stage(api.instance);
    const url = `${API}/a b?c=d`;
    const init = { method: "POST", headers: { "X-Id": "7" }, body: "naïve" };
    for (const args of [
      [url, init],
      [new URL(url), init],
      [new Request(url, init)],
      [url, new Request(url, init)],
    ]) {
      const reply = await fetch(...args);
      expect([reply.url, reply.redirected, await reply.text()]).toEqual([`${API}/a%20b?c=d`, false, "hi"]);
      expect(api.requests.pop()).toMatchObject({
        method: "POST",
        url: "/a%20b?c=d",
        headers: { host: "api.service.consul", "x-id": "7" },
        body: "naïve",
      });
    }
    await fetch(new Request(url, { referrer: `${API}/from` }));
    expect(api.requests.pop().headers.referer).toBe(`${API}/from`);
  });

  test("it reads its arguments at once, even while its code is loading", async () => {
    const api = await serve();
    const { fetch } = stage(api.instance);
    const url = new URL(API);
    await Promise.all(["/1", "/2"].map((path) => fetch(Object.assign(url, { pathname: path }))));
    expect(api.requests.map(({ url }) => url).sort()).toEqual(["/1", "/2"]);
  });

  test("it follows redirects within a service and out of it, and drops credentials on the way out", async () => {
    const outside = await serve();
    const api = await serve(({ url }, response) =>
      response
        .writeHead(307, { location: url === "/" ? "/next" : `http://127.0.0.1:${outside.port}/` })
        .end(),
    );
    const { fetch } = stage(api.instance);
    const reply = await fetch(API, { method: "POST", body: "x", headers: { authorization: "secret" } });
    expect([reply.url, reply.redirected]).toEqual([`http://127.0.0.1:${outside.port}/`, true]);
    expect(api.requests[1]).toMatchObject({ url: "/next", body: "x", headers: { authorization: "secret" } });
    expect(outside.requests[0]).toMatchObject({ body: "x", headers: { host: `127.0.0.1:${outside.port}` } });
    expect(outside.requests[0].headers.authorization).toBeUndefined();
    expect((await fetch(API, { redirect: "manual" })).status).toBe(307);
  });

  test("it streams an answer, and passes other hosts and bad URLs through", async () => {
    const api = await serve((_, response) => response.write("first"));
    const { fetch, questions } = stage(api.instance);
    expect(await text(fetch("data:,plain"))).toBe("plain");
    await expect(fetch("no url")).rejects.toThrow("Failed to parse URL");
    expect(questions).toEqual([]);
    const reader = (await fetch(API)).body.getReader();
    expect(Buffer.from((await reader.read()).value).toString()).toBe("first");
    await reader.cancel();
  });

  test("an abort or a bad header is the caller's, and is neither retried nor held against the instance", async () => {
    const [api, other] = [await serve(() => {}), await serve()];
    const { fetch, outcomes } = stage(favoured(api.instance), other.instance);
    const stopping = new AbortController();
    const reply = fetch(API, { signal: stopping.signal });
    await eventually(() => api.requests.length === 1);
    stopping.abort("enough");
    await expect(reply).rejects.toBe("enough");
    await expect(fetch(API, { headers: { upgrade: "x" } })).rejects.toThrow("fetch failed");
    await eventually(() => expect(outcomes()).toEqual(["abandoned", "abandoned"]));
    expect(other.requests).toEqual([]);
  });

  test("HTTPS verifies the caller's name, also on a connection that another name has opened", async () => {
    const authority = new Authority();
    const { certFile, keyFile } = authority.issue("api.service.consul");
    const api = await serve(undefined, { cert: readFileSync(certFile), key: readFileSync(keyFile) });
    // The certificate is good for localhost too, which must not count.
    const { fetch } = stage({ ...api.instance, address: "localhost" });
    const dispatcher = await undiciAgent({ connect: { ca: readFileSync(authority.caFile) } });
    for (let round = 0; round < 2; round++) {
      expect(await text(fetch("https://api.service.consul", { dispatcher }))).toBe(String(api.port));
      // Lets the connection go back to the pool.
      await flushPromises();
      await expect(fetch("https://bank.service.consul", { dispatcher })).rejects.toMatchObject({
        cause: { code: "ERR_TLS_CERT_ALTNAME_INVALID" },
      });
    }
    expect(api.requests).toHaveLength(2);
  });

  test("HTTPS is HTTP/1.1 on every Node, unless the caller's own dispatcher offers HTTP/2", async () => {
    const authority = new Authority();
    const { certFile, keyFile } = authority.issue("api.service.consul");
    const tls = { cert: readFileSync(certFile), key: readFileSync(keyFile), allowHTTP1: true };
    const server = createSecureServer(tls, ({ httpVersion }, response) => response.end(httpVersion));
    await once(server.listen(0, "127.0.0.1"), "listening");
    defer(() => void server.close());
    const { fetch } = stage(instanceAt(server.address().port));
    const connect = { ca: readFileSync(authority.caFile) };
    const dispatcher = await undiciAgent({ connect, allowH2: true });
    expect(await text(fetch("https://api.service.consul", { dispatcher }))).toBe("2.0");

    const key = [2, 1].map((n) => Symbol.for(`undici.globalDispatcher.${n}`)).find((key) => globalThis[key]);
    const original = globalThis[key];
    defer(() => void (globalThis[key] = original));
    globalThis[key] = await undiciAgent({ connect });
    expect(await text(fetch("https://api.service.consul"))).toBe("1.1");
  });

  test("it can replace the global, and a later agent still picks for itself", async () => {
    const [one, two] = [await serve(), await serve()];
    vi.stubGlobal("fetch", stage(one.instance).fetch);
    defer(() => vi.unstubAllGlobals());
    expect(await text(fetch(API))).toBe(String(one.port));
    expect(await text(stage(two.instance).fetch(API))).toBe(String(two.port));
  });

  test("axios can use it", async () => {
    const api = await serve((_, response) => response.end('{"id":7}'));
    const { fetch } = stage(favoured(await closedPort()), api.instance);
    const client = axios.create({ baseURL: API, adapter: "fetch", env: { fetch } });
    expect((await client.post("/orders", { item: 1 })).data).toEqual({ id: 7 });
    expect(api.requests).toMatchObject([{ url: "/orders", body: '{"item":1}' }]);
  });
});

describe("picking", () => {
  test("the URL's port wins, then a named port, then the instance's", async () => {
    const [main, admin, fixed] = [await serve(), await serve(), await serve()];
    const { fetch, questions } = stage({ ...main.instance, ports: { Admin: admin.port } });
    expect(await text(fetch(API))).toBe(String(main.port));
    expect(await text(fetch(`${API}:${fixed.port}`))).toBe(String(fixed.port));
    expect(await text(fetch("http://v2.api.service.admin.port.dc2.consul."))).toBe(String(admin.port));
    expect(questions.at(-1)).toMatchObject({ name: "api", tags: ["v2"], datacenter: "dc2" });
    await expect(fetch("http://api.service.other.port.consul")).rejects.toMatchObject({
      cause: { code: "NO_INSTANCES", message: expect.stringContaining('a port named "other"') },
    });
  });

  test("port 80 counts when it is written out, and an address that is no host is left out", async () => {
    const { fetch } = stage(
      instanceAt(8080, { address: "::1" }),
      favoured(instanceAt(1, { address: "a@b/c" })),
    );
    const origins = [];
    const dispatcher = {
      dispatch({ origin }) {
        origins.push(origin);
        throw new Error("not sent");
      },
    };
    for (const url of [`${API}:80/`, `${API}/a:80`])
      await expect(fetch(url, { dispatcher })).rejects.toThrow();
    expect(origins).toEqual(["http://[::1]:80", "http://[::1]:8080"]);
  });

  test("requests spread, and an instance that is no longer listed gets none over its open connection", async () => {
    const [one, two] = [await serve(), await serve()];
    const { fetch, list } = stage(one.instance, two.instance);
    await eventually(
      async () => (await text(fetch(API))) && one.requests.length > 0 && two.requests.length > 0,
    );
    list(two.instance);
    for (let sent = 0; sent < 20; sent++) expect(await text(fetch(API))).toBe(String(two.port));
    list();
    await expect(fetch(API)).rejects.toMatchObject({ name: "TypeError", cause: { code: "NO_INSTANCES" } });
  });
});

describe("retrying", () => {
  test("a request that reached nobody goes to another, even a streamed POST, and the instance is set aside", async () => {
    const api = await serve();
    const { fetch, outcomes, counters } = stage(favoured(await closedPort()), api.instance);
    await text(fetch(API, { method: "POST", ...streamed("a", "b") }));
    expect(api.requests).toMatchObject([{ body: "ab" }]);
    expect(outcomes()).toEqual(["unreached", "answered"]);
    expect(Object.fromEntries(counters.entries())).toEqual({
      calls: 1,
      call_retries: 1,
      instances_set_aside: 1,
    });
  });

  test("so does one whose connection does not come, and it is not sent when that comes after all", async () => {
    const authority = new Authority();
    const { certFile, keyFile } = authority.issue("api.service.consul");
    const tls = { cert: readFileSync(certFile), key: readFileSync(keyFile) };
    const [late, api] = [await serve(undefined, tls), await serve(undefined, tls)];
    const gate = createServer({ pauseOnConnect: true }).listen(0, "127.0.0.1");
    defer(() => gate.close());
    await once(gate, "listening");
    const held = once(gate, "connection");
    const { fetch } = stage(favoured(instanceAt(gate.address().port)), api.instance);
    const dispatcher = await undiciAgent({ connect: { ca: readFileSync(authority.caFile) } });
    await text(fetch("https://api.service.consul", { method: "POST", body: "once", dispatcher }));
    late.server.emit("connection", (await held)[0]);
    await dispatcher.close();
    expect([api.requests, late.requests]).toMatchObject([[{ body: "once" }], []]);
  });

  describe.each([
    { failure: "a broken connection", answer: hangUp },
    { failure: "a 503", answer: status(503) },
  ])("after $failure", ({ answer }) => {
    const large = "x".repeat(300_000);
    test.each([
      { what: "a GET", init: () => ({}), repeated: [""] },
      { what: "a PUT", init: () => ({ method: "PUT", body: large }), repeated: [large] },
      { what: "a POST", init: () => ({ method: "POST", body: "x" }), repeated: [] },
      { what: "a streamed PUT", init: () => ({ method: "PUT", ...streamed("x") }), repeated: [] },
    ])("$what is repeated $repeated.length times", async ({ init, repeated }) => {
      const [bad, good] = [await serve(answer), await serve()];
      const { fetch } = stage(favoured(bad.instance), good.instance);
      const result = await text(fetch(new Request(API, init()))).catch(() => "sorry");
      expect(result).toBe(repeated.length > 0 ? String(good.port) : "sorry");
      expect(bad.requests).toHaveLength(1);
      expect(good.requests.map(({ body }) => body)).toEqual(repeated);
    });
  });

  test.each([500, 502, 404])("a %d is the answer", async (code) => {
    const { fetch } = stage(favoured((await serve(status(code))).instance), (await serve()).instance);
    expect((await fetch(API)).status).toBe(code);
  });

  test("a lone instance that closes an idle connection gets the request again", async () => {
    const api = await serve((request, response) =>
      api.requests.length === 1 ? hangUp(request) : response.end("ok"),
    );
    expect(await text(stage(api.instance).fetch(API))).toBe("ok");
  });

  test("a request reaches three instances at most, and the caller gets the last answer whole", async () => {
    const all = await Promise.all([1, 2, 3, 4, 5].map(() => serve(status(503))));
    const { fetch } = stage(...all.map(({ instance }) => instance));
    expect(await text(fetch(API))).toBe("sorry");
    expect(all.flatMap(({ requests }) => requests)).toHaveLength(3);
  });

  test("when every instance is down the error is the socket's, and one that is back is used at once", async () => {
    const [api, other] = [await serve(), await closedPort()];
    await once(api.server.close(), "close");
    const { fetch } = stage(api.instance, other);
    await expect(fetch(API)).rejects.toMatchObject({ cause: { code: "ECONNREFUSED" } });
    await once(api.server.listen(api.port, "127.0.0.1"), "listening");
    expect(await text(fetch(API))).toBe(String(api.port));
  });
});
