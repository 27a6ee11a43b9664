import { expect, test } from "vitest";
import { expandTemplate } from "../../src/config/sockaddr.js";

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
    '{{ GetAllInterfaces | include "name" "^eth" | include "flags" "forwardable|up" | attr "address" }}',
    "fd00::5",
  ],
  ['{{ GetPrivateInterfaces | exclude "type" "IPv6" | join "address" " " }}', "10.1.2.3 172.17.0.1"],
  ['{{ GetDefaultInterfaces | include "rfc" "1918" | limit 1 | attr "name" }}', "eth0"],
  [
    '{{ GetAllInterfaces | sort "type,-address" | offset 1 | limit 2 | join "address" "," }}',
    "127.0.0.1,10.1.2.3",
  ],
  ['{{ GetAllInterfaces | unique "name" | join "name" " " }}', "lo docker0 eth0 eth1"],
])("%s gives %j", (template, expected) => {
  expect(expandTemplate(template, machine)).toBe(expected);
});

test.each([
  ["{{ GetPrivateIp }}", 'Did you mean "GetPrivateIP"?'],
  ["{{ GetPrivateIP", 'or "}}"'],
  ["{{ GetInterfaceIP }}", "takes 1 arguments, not 0"],
  ["{{ GetAllInterfaces }}", 'Add | attr "address"'],
  ["{{ range GetAllInterfaces }}", '"range" is not a supported function'],
  ['{{ GetAllInterfaces | include "network" "10/8" | attr "address" }}', "not a network"],
  ['{{ GetInterfaceIP "(" }}', "not a regular expression"],
])("%s is refused", (template, message) => {
  expect(() => expandTemplate(template, machine)).toThrow(message);
});
