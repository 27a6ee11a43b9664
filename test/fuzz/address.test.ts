import { isIP } from "node:net";
import fc from "fast-check";
import { test } from "vitest";
import {
  canonicalIp,
  formatEndpoint,
  ipFromBytes,
  ipToBytes,
  parseHostPort,
} from "../../src/runtime/address.js";
import { fuzz } from "../support/fuzz.js";
import { unlessRefused } from "./parsing.js";

const part = fc.constantFrom(
  ..."[ ] : :: . 0 1 256 8301 65536 ffff 10.0.0.1 fe80 %eth0 web - / ://".split(" "),
  " ",
  "\n",
);

test("any text is refused, or is an address that reads back the same", () => {
  fuzz(
    fc.property(fc.string({ unit: part, maxLength: 8 }), (text) => {
      const parsed = unlessRefused("INVALID_ARGUMENT", () => parseHostPort(text));
      if (!parsed) return true;
      const { host, port = 8301 } = parsed;
      const again = parseHostPort(formatEndpoint({ host, port }));
      return again.host === host && again.port === port && (!isIP(host) || isIP(canonicalIp(host)) !== 0);
    }),
  );
});

test("an IPv6 address is spelt as the URL standard spells it, and keeps its bytes", () => {
  const groups = fc.array(fc.constantFrom(0, 0, 0, 1, 0x10, 0xf00, 0xfffe), { minLength: 8, maxLength: 8 });
  fuzz(
    fc.property(groups, (numbers) => {
      const full = numbers.map((group) => group.toString(16).padStart(4, "0")).join(":");
      const bytes = Buffer.from(full.replaceAll(":", ""), "hex");
      const text = ipFromBytes(bytes);
      return `[${text}]` === new URL(`http://[${full}]`).hostname && ipToBytes(text).equals(bytes);
    }),
  );
});
