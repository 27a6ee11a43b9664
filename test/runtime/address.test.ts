import { isIP } from "node:net";
import { expect, test } from "vitest";
import { canonicalIp, ipFamily, parseHostPort } from "../../src/runtime/address.js";

test.each([
  ["consul.internal", "consul.internal", undefined],
  ["127.0.0.1:8301", "127.0.0.1", 8301],
  ["::1", "::1", undefined],
  ["[::1]:9", "::1", 9],
])("%s is an address", (text, host, port) => {
  expect(parseHostPort(text)).toEqual({ host, port });
});

test.each([
  ["", /expected an IP/],
  ["http://consul", /no scheme/],
  ["consul:http", /port must be/],
  ["consul:70000", /port must be/],
  ["127.0.0.256", /four numbers/],
  ["[consul]:1", /brackets/],
])("%j is refused", (text, reason) => {
  expect(() => parseHostPort(text)).toThrow(reason);
});

test.each([
  ["0:0:0:0:0:0:0:0", "::"],
  ["FD00:0:0:1:0:0:0:10", "fd00:0:0:1::10"],
  ["10:0:0:1:2:3:4:0", "10::1:2:3:4:0"],
  ["::ffff:127.0.0.200", "127.0.0.200"],
  ["0::1", "::1"],
])("%s is spelt %s", (ip, expected) => {
  expect(canonicalIp(ip)).toBe(expected);
});

test.each([
  "",
  "web",
  "1.2.3.4",
  "1.2.3.4:80",
  "::",
  "::1",
  "1::",
  "fe80::1%eth0",
  "::ffff:1.2.3.4",
  "a:b:c",
])("%j is of the family that Node says", (text) => expect(ipFamily(text)).toBe(isIP(text)));
