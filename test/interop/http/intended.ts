import { expect } from "vitest";
import type { Answer } from "./compare.js";

/**
 * Every way in which our HTTP API is meant to differ from Consul's client. Each entry asserts our side of it and
 * makes the two answers alike in that one respect. docs/compatibility.md says the same to users.
 */
export const INTENDED = {
  /** A mistake in a request is explained in our words, which name the field and the fix, and not in Go's. */
  wording(ours, go) {
    expect(ours.status).toBeGreaterThanOrEqual(400);
    expect(ours.body).toMatch(/\w+ \w+/);
    go.body = ours.body;
    go.headers["content-type"] ??= "text";
  },

  /** Consul answers 500 to some of the caller's own mistakes, and clients retry those. We answer 4xx. */
  callersFault(ours, go) {
    expect([400, 404]).toContain(ours.status);
    expect([500, ours.status]).toContain(go.status);
    go.status = ours.status;
    INTENDED.wording(ours, go);
  },

  /** These describe the program that answers, so only their layout can agree. */
  program(ours, go) {
    const layout = (body: unknown) => Object.keys(body as object).sort();
    expect(layout(ours.body)).toEqual(layout(go.body));
    go.body = ours.body;
  },

  /** Consul's local health route blanks each check's type and pads its definition. We show it as `agent/checks` does. */
  localChecks(ours, go) {
    for (const { body } of [ours, go]) {
      for (const health of [body].flat() as { Checks }[]) {
        health.Checks = health.Checks.map((check) => ({
          ...check,
          Type: "",
          Interval: "",
          Timeout: "",
          Definition: {},
          ServiceTags: check.ServiceTags ?? [],
        }));
      }
    }
  },

  /** Consul shows an unset interval or timeout as "0s" if the check was registered on its own. We always show "". */
  unsetDurations(_ours, go) {
    go.body = JSON.parse(JSON.stringify(go.body).replace(/"(Interval|Timeout)":"0s"/g, '"$1":""'));
  },

  /** Consul says that a streamed answer has no known leader. We check that it has, and say so. */
  streams(ours, go) {
    expect(ours.headers["x-consul-knownleader"]).toBe("true");
    go.headers["x-consul-knownleader"] = "true";
    // Another datacenter's services are followed with blocking queries.
    if (JSON.stringify(ours.body).includes('"dc2"')) go.headers["x-consul-query-backend"] = "blocking-query";
  },

  /** A service that was registered without metadata has `{}` in the catalog, where Consul's client leaves null. */
  emptyMeta(_ours, go) {
    for (const service of Object.values((go.body as { Services }).Services) as { Meta }[])
      service.Meta ??= {};
  },

  /** A raw value is always plain text, which no browser runs, and a 404 always has an index to block on. */
  headers(ours, go) {
    expect(ours.headers).toHaveProperty("x-consul-index");
    if (ours.status === 200) expect(ours.headers["content-type"]).toBe("text");
    go.headers = ours.headers;
  },

  /** Our own routes, and metrics for Prometheus, which Consul gives only once it is set up to. */
  added(ours, go) {
    expect(ours.status).toBe(200);
    Object.assign(go, ours);
  },

  /** A route that we do not serve says so. A 404 would read as "no such entry". */
  unserved(ours, go) {
    expect(ours).toMatchObject({ status: 501, body: expect.stringContaining("ask a Consul server") });
    Object.assign(go, ours);
  },
} satisfies Record<string, (ours: Answer, go: Answer) => void>;
