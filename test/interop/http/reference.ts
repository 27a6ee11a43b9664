import { readFileSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, expect } from "vitest";
import { CONSUL_VERSION } from "../../../src/runtime/version.js";
import { consulVersion, eventually } from "../../support/index.js";
import { type Answer, answerOf, type Case, type Side } from "./compare.js";
import { INTENDED } from "./intended.js";

/** With LIVE=1, Consul's own client answers too, in a cluster of its own, and its answers are recorded. */
export const IS_LIVE = process.env.LIVE === "1";
const SERVERS = consulVersion();
const isBefore = (release: string) => SERVERS.localeCompare(release, "en", { numeric: true }) < 0;
/** Before a recorded read, so that it shows the writes before it. Nothing says when gossip is done. */
const SETTLE_MS = 400;

/** The answers of Consul's client to a list of cases. */
export class Reference {
  /** Set for a live run. */
  client: Side | undefined;
  readonly #answers: Record<string, Answer>;
  readonly #timesAsked = new Map<string, number>();
  #wasWritten = false;

  constructor(name: string) {
    const file = new URL(`../../fixtures/http-${CONSUL_VERSION}/${name}.json`, import.meta.url);
    this.#answers = IS_LIVE ? {} : JSON.parse(readFileSync(file, "utf8"));
    if (!IS_LIVE) return;
    expect(SERVERS, "LIVE=1 needs CONSUL_BIN to be the release that we answer as").toBe(CONSUL_VERSION);
    afterAll(() => {
      const lines = Object.entries(this.#answers).map((entry) =>
        entry.map((part) => JSON.stringify(part)).join(":"),
      );
      writeFileSync(file, `{\n${lines.join(",\n")}\n}\n`);
    });
  }

  /** Sends the request to our client, and expects Consul's answer. A read may take a moment to agree. */
  async expectSame(ours: Side, testCase: Case) {
    const { request, differs } = testCase;
    const times = (this.#timesAsked.get(request) ?? 0) + 1;
    this.#timesAsked.set(request, times);
    const key = `${request} #${times}`;
    const isRead = request.startsWith("GET");
    if (this.client && isRead && this.#wasWritten) await sleep(SETTLE_MS);
    this.#wasWritten = !isRead;

    const compare = async () => {
      if (this.client) this.#answers[key] = abridged(await answerOf(this.client, testCase), testCase);
      const theirs = structuredClone(this.#answers[key]);
      expect(theirs, "this case has no recorded answer: see docs/testing.md").toBeDefined();
      const mine = await answerOf(ours, testCase);
      const { statusSince, dataSince } = testCase;
      if (statusSince && isBefore(statusSince[0]))
        return expect(mine.status, String(mine.body)).toBe(statusSince[1]);
      if (differs) INTENDED[differs](mine, theirs);
      if (dataSince && isBefore(dataSince)) return expect(mine.status, String(mine.body)).toBe(theirs.status);
      if (isBefore(CONSUL_VERSION)) allowForOlderServers(mine, theirs);
      expect(mine).toEqual(theirs);
    };
    await (isRead ? eventually(compare, { timeoutMs: 20_000 }) : compare());
  }
}

/** What describes the machine that the recording was made on is left out of it. */
function abridged(answer: Answer, { differs }: Case): Answer {
  if (differs !== "program") return answer;
  const body =
    typeof answer.body === "string"
      ? {}
      : Object.fromEntries(Object.keys(answer.body!).map((key) => [key, null]));
  return { ...answer, body };
}

/** What only newer servers store, gossip or count. */
const NEWER_KEYS = /^(consul-version|Locality|ft_\w+|grpc_tls_port|Index|LastIndex)$/;

/** Newer servers give a mesh service an address of their own. */
const isVirtualOnly = (value: unknown) => Object.keys(value ?? {}).join() === "consul-virtual";

/** Servers also word their own errors, and only newer ones stream. */
function allowForOlderServers(mine: Answer, theirs: Answer) {
  const isRelayed = ({ body }: Answer) =>
    typeof body === "string" && body.startsWith("rpc error making call: ");
  if (isRelayed(mine) && isRelayed(theirs)) theirs.body = mine.body;
  if (theirs.headers["x-consul-query-backend"]) theirs.headers["x-consul-query-backend"] = "blocking-query";
  delete theirs.headers["x-consul-results-filtered-by-acls"];
  for (const answer of [mine, theirs]) {
    answer.body = JSON.parse(JSON.stringify(answer.body), (key, value) =>
      NEWER_KEYS.test(key) || isVirtualOnly(value) ? undefined : value,
    );
  }
}
