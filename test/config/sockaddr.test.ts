import fc from "fast-check";
import { expect, test } from "vitest";
import { expandTemplate } from "../../src/config/sockaddr/template.js";
import { fuzz } from "../support/fuzz.js";

const machine = [
  ["lo", "127.0.0.1", 8],
  ["lo", "::1", 128],
  ["docker0", "172.17.0.1", 16],
  ["eth0", "fe80::1", 64],
  ["eth0", "fd00::5", 64],
  ["eth0", "10.1.2.3", 24],
  ["eth1", "8.8.4.4", 24],
].map(([name, address, prefixLength]) => ({
  name,
  address,
  prefixLength,
  loopback: name === "lo",
  isDefault: name === "eth0",
}));

test.each([
  ["{{ GetPrivateIP }}", "10.1.2.3"],
  ["{{GetPublicIP}}:8301", "8.8.4.4:8301"],
  ['{{ GetInterfaceIP "eth0" }}', "10.1.2.3"],
  ["{{ GetInterfaceIP `^dock` }}", "172.17.0.1"],
  ['{{ GetInterfaceIP "lo" }}', ""],
  ['127.0.0.1 {{ GetInterfaceIP "docker0" }}', "127.0.0.1 172.17.0.1"],
  [" {{- GetPrivateIP -}} ", "10.1.2.3"],
  ['{{ GetPrivateInterfaces | include "network" "172.16.0.0/12" | attr "address" }}', "172.17.0.1"],
  ['{{ GetAllInterfaces | include "network" "127.0.0.0/8" | attr "address" }}', "127.0.0.1"],
  [
    '{{ GetAllInterfaces | include "name" "^eth" | include "flags" "forwardable" | attr "address" }}',
    "fd00::5",
  ],
  ['{{ GetPrivateInterfaces | exclude "type" "IPv6" | join "address" " " }}', "10.1.2.3 172.17.0.1"],
  ['{{ GetDefaultInterfaces | include "rfc" "1918" | limit 1 | attr "name" }}', "eth0"],
  [
    '{{ GetAllInterfaces | sort "type,-address" | offset 1 | limit 2 | join "address" "," }}',
    "127.0.0.1,10.1.2.3",
  ],
  ['{{ GetAllInterfaces | unique "name" | join "name" " " }}', "lo docker0 eth0 eth1"],
  [
    '127.0.0.1 {{ range GetPrivateInterfaces }}{{ attr "address" . }} {{ end }}',
    "127.0.0.1 10.1.2.3 fd00::5 172.17.0.1 ",
  ],
  [
    "{{ range $i, $e := GetPrivateInterfaces }}{{ if $i }},{{ end }}{{ $e.Name }}{{ end }}",
    "eth0,eth0,docker0",
  ],
  ['{{ with $ip := GetInterfaceIP "eth9" }}{{ $ip }}{{ else }}{{ GetPrivateIP }}{{ end }}', "10.1.2.3"],
  ['{{ with GetPublicInterfaces }}{{ attr "address" . }}{{ end }}', "8.8.4.4"],
  ['{{ if eq GetPrivateIP "x" }}a{{ else if gt (len GetAllInterfaces) 6 }}b{{ else }}c{{ end }}', "b"],
  ['{{ $ip := "" }}{{ range . }}{{ $ip = attr "address" . }}{{ end }}{{ $ip }}', "8.8.4.4"],
  ['{{ or (GetInterfaceIP "eth9") (attr "address" (index . 0)) | printf "%s:1" }}', "127.0.0.1:1"],
  [
    '{{ GetAllInterfaces | exclude "flags" "loopback|link-local unicast" | join "name" " " }}',
    "docker0 eth0 eth0 eth1",
  ],
  ['{{ GetAllInterfaces | include "network" "10.0.0.0/8|172.16.0.0/12" | attr "name" }}', "eth0"],
  ["a {{- /* }} */ -}} b", "ab"],
  ['{{ GetPrivateInterfaces | math "network" "+1" | join "address" " " }}', "10.1.2.1 fd00::1 172.17.0.1"],
  ['{{ GetPrivateInterfaces | math "network" "-2" | attr "address" }}', "10.1.2.254"],
  ['{{ GetPrivateInterfaces | math "address" "+256" | attr "network" }}', "10.1.3.0"],
])("%s gives %j", (template, expected) => {
  expect(expandTemplate(template, machine)).toBe(expected);
});

test.each([
  ["{{ GetPrivateIp }}", 'Did you mean "GetPrivateIP"?'],
  ["{{ GetPrivateIP", 'or "}}"'],
  ["{{ GetInterfaceIP }}", "takes 1 arguments, not 0"],
  ["{{ GetAllInterfaces }}", 'Add | attr "address"'],
  ["{{ range GetAllInterfaces }}", "range needs its {{ end }}"],
  ["{{ range GetPrivateIP }}{{ end }}", 'expected interfaces, got "10.1.2.3"'],
  ["{{ if true }}{{ else }}{{ else }}{{ end }}", "if needs its {{ end }}"],
  ["{{ end }}", "belongs to no if"],
  ["{{ if true }}{{ $a := 1 }}{{ end }}{{ $a }}", "$a is not declared"],
  ["{{ range . }}{{ .Address }}{{ end }}", 'Use attr "address"'],
  [`${"{{ range $ }}".repeat(9)}${"{{ end }}".repeat(9)}`, "steps"],
  [
    '{{ $a := "ab" }}{{ range $ }}{{ range $ }}{{ $a = printf "%s%s" $a $a }}{{ end }}{{ end }}',
    "grows past",
  ],
  [`{{ ${"(".repeat(5000)} }}`, "levels of nesting"],
  ['{{ GetAllInterfaces | include "network" "10/8" | attr "address" }}', "not a network"],
  ['{{ GetInterfaceIP "(" }}', "not a regular expression"],
])("%s is refused", (template, message) => {
  expect(() => expandTemplate(template, machine)).toThrow(message);
});

/** A template, with what it must give while the dot is one interface. */
type Sample = { text: string; gives(dot: (typeof machine)[number]): string };
const selections = ["eth0", "lo", "none"].map((name) => ({
  text: `GetAllInterfaces | include "name" "${name}"`,
  entries: machine.filter((entry) => entry.name === name),
}));

const { sample } = fc.letrec<{ sample: Sample }>((tie) => ({
  sample: fc.oneof(
    { maxDepth: 4 },
    fc.stringMatching(/^[a-c }.-]{0,4}$/).map((text) => ({ text, gives: () => text })),
    fc.constant({ text: '{{attr "address" .}}', gives: (dot) => dot.address }),
    fc
      .tuple(tie("sample"), tie("sample"))
      .map(([a, b]) => ({ text: a.text + b.text, gives: (dot) => a.gives(dot) + b.gives(dot) })),
    fc
      .tuple(
        fc.constantFrom("if", "with", "range"),
        fc.constantFrom(...selections),
        tie("sample"),
        tie("sample"),
      )
      .map(([kind, { text, entries }, body, otherwise]) => ({
        // `with` makes the dot a list, which `attr` reads the first of.
        text: `{{ ${kind} ${text} }}${body.text}{{ else }}${otherwise.text}{{ end }}`,
        gives: (dot) =>
          entries.length === 0
            ? otherwise.gives(dot)
            : { if: [dot], with: [entries[0]], range: entries }[kind].map(body.gives).join(""),
      })),
  ),
}));

test("if, with and range nest in any way", () =>
  fuzz(fc.property(sample, ({ text, gives }) => expandTemplate(text, machine) === gives(machine[0]))));

test("any run of tokens gives text or a refusal", () => {
  const words =
    `if with range else end . $ $a $a.Name , := = | ( ) "address" "+1" "%s" 1 -1 true attr len eq and index
    math printf limit GetAllInterfaces GetPrivateIP constructor " - /* */ {{ }}`.split(/\s+/);
  const action = fc
    .array(fc.constantFrom(...words), { maxLength: 5 })
    .map((each) => `{{ ${each.join(" ")} }}`);
  return fuzz(
    fc.property(fc.array(action, { maxLength: 3 }), (actions) => {
      try {
        expect(expandTemplate(actions.join(""), machine)).not.toMatch(/undefined|\[object/);
      } catch (error) {
        expect(error).toMatchObject({ code: "INVALID_CONFIG" });
      }
    }),
  );
});
