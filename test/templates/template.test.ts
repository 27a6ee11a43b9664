import { execFileSync } from "node:child_process";
import { filters } from "liquidjs";
import { describe, expect, test } from "vitest";
import { Template } from "../../src/templates/template.lazy.js";

const instance = (fields) => ({ id: "a", address: "10.0.0.1", port: 80, tags: [], meta: {}, ...fields });

async function render(text: string, { services = {}, keys = {}, limitMs = undefined } = {}) {
  const stored = Object.entries<string | Buffer>(keys).map(([key, value]) => ({
    key,
    bytes: Buffer.from(value),
  }));
  const read = (kind, name) => {
    if (kind === "services") return new Map(Object.entries(services)).get(name) ?? [];
    return stored.filter(({ key }) => (kind === "kv" ? key === name : key.startsWith(name)));
  };
  return Template.compile("t.liquid", text).render(read, limitMs);
}

const CATALOG = {
  services: {
    api: [instance({ tags: ["v2"], meta: { zone: "a" } }), instance({ id: "b", address: "fd00::1" })],
    odd: [instance({ address: "a; } server { listen 1" })],
  },
  keys: {
    "app/": "",
    "app/a": "1",
    "app/b": "{{ 2 }}",
    size: "L",
    constructor: "c",
    binary: Buffer.of(0xff),
  },
};

test.each([
  ['{% for i in services["api"] %}{{ i | host_port }} {% endfor %}', "10.0.0.1:80 [fd00::1]:80 "],
  ["{{ services.api.first | host_port: 81 }}", "10.0.0.1:81"],
  ['{% for i in services["none"] %}x{% else %}down{% endfor %}', "down"],
  ['{% for e in kv_prefix["app/"] %}{{ e.name }}={{ e.value }};{% endfor %}', "a=1;b={{ 2 }};"],
  ['{{ kv["size"] }}{{ kv["constructor"] }}{{ services["first"] | size }}', "Lc0"],
  ['{{ kv["absent"] | default: 5 }}{% if kv["absent"] %}x{% endif %}', "5"],
  ['{% assign n = kv["absent"] | default: 5 %}{{ n }}', "5"],
  ['{% for i in services.api %}{{ i.meta.zone | default: "-" }}{% endfor %}', "a-"],
  ['{{ services.api | where: "meta.zone", "a" | map: "id" }}', "a"],
  [`{{ services.api | where_exp: "i", "i.tags contains 'v2'" | map: "id" }}`, "a"],
  ["{% for i in services.api %}{% if last %}{{ last }}{% endif %}{% assign last = i.id %}{% endfor %}", "a"],
  ["{{ services.api.first.meta | json }}", '{"zone":"a"}'],
  [
    "{% for i in services.api %}{{ forloop.index }}{% unless forloop.last %},{% endunless %}{% endfor %}",
    "1,2",
  ],
  ['{% if services.none.first or services.api[5] or kv.absent == "on" %}x{% endif %}', ""],
  ['{{ kv["/app/a"] }}{{ kv_prefix["/app/"] | map: "name" }}', "1ab"],
  [
    "{% for n in (1..3) limit: 1 %}{% endfor %}{% for n in (1..3) offset: continue, reversed %}{{ n }}{% endfor %}",
    "32",
  ],
  [
    "{% if not kv.absent and kv.size == 'L' %}{% increment n %}{% capture c %}{{ n }}{% endcapture %}{{ c }}{% endif %}",
    "01",
  ],
  ["{% liquid\n for i in services.api reversed\n echo i.id\n endfor\n echo %}", "ba"],
  ['[{{ kv[ "size" ] }}] {{ services.api[ 0 ]["id"] }}', "[L] a"],
  ["a\r\nb\r\n", "a\nb\n"],
])("%j gives %j", async (text, expected) => {
  expect(await render(text, CATALOG)).toBe(expected);
});

test.each([
  ["{% if servces.api %}{% endif %}", "undefined variable: servces. Did you mean"],
  ["{% if false %}{{ 1 | upcse }}{% endif %}", "undefined filter: upcse"],
  ["{% for i in services.api %}{% if i.prot %}{% endif %}{% endfor %}", 'there is no field "prot"'],
  ["{% for e in kv_prefix.a %}{{ e.valeu }}{% endfor %}", 'there is no field "valeu"'],
  ['{{ services.api | where: "stauts", "passing" | size }}', 'there is no field "stauts"'],
  [`{{ services.api | where_exp: "i", "j.port == 80" }}`, "undefined variable: j"],
  ['{% for i in services.api | where: "id", "a" %}{% endfor %}', "for takes no filters"],
  ["{% for i in services.api limt: 1 %}{% endfor %}", 'for has no option "limt"'],
  ["{{ kv.host kv.port }}", "an operator is missing"],
  ["{% if kv.a == %}{% endif %}", "an operator is missing"],
  ["{% if kv.a = 1 %}{% endif %}", 'expected "|" before filter. Compare with =='],
  ["{% if kv.a && kv.b %}{% endif %}", 'expected "|" before filter. Write "and"'],
  [
    "{{ services[“api”].size }}",
    "brackets take one quoted name or one variable. Build a name with assign. Write straight",
  ],
  ['{% for i in services["api-" + kv.zone] %}{% endfor %}', "brackets take one"],
  ['{{ 1 | plus: kv[ kv["a" | upcase] ] }}', "brackets take one"],
  ["{% for i in services.api %}", "tag {% for i in services.api %} not closed"],
  ['{% include kv["file"] %}', 'tag "include" not found'],
])("%j is refused before there is any data", (text, problem) => {
  expect(() => Template.compile("t.liquid", `\n${text}`)).toThrow(`t.liquid:2: ${problem}`);
});

test.each([
  "{% for i in services.api %}{% if i.port == 443 %}\n{{ i.prot }}{% endif %}{% endfor %}",
  "{% for i in services.api %}{% if i.id %}\n{% elsif i.prot %}{% endif %}{% endfor %}",
  "{% for i in services.api %}{% unless i.id %}\n{% echo i.prot %}{% endunless %}{% endfor %}",
  "{% for i in services.api %}{% case i.id %}\n{% when i.prot %}{% endcase %}{% endfor %}",
  "{% for i in services.api offset: 1 %}{% continue %}\n{{ i.prot }}{% endfor %}",
  "{% for i in services.api %}{% else %}\n{{ services.spare.first.prot }}{% endfor %}",
  '{% assign a = services.api | where: "meta.zone", "a" %}\n{% for i in a %}{{ i.prot }}{% endfor %}',
  `{% assign a = services.api | find_exp: "i", "i.port == 2" %}\n{% if a %}{{ a.prot }}{% endif %}`,
  '{% assign a = services.api | group_by: "node" %}\n{% for g in a %}{{ g.items | map: "prot" }}{% endfor %}',
  "{{ kv.a | host_port }}{% capture a %}\n{{ services.api | sort: 'prot' }}{% endcapture %}",
  "{% liquid if false\n echo services.api[0].prot\n endif %}",
  "{% for i in services.api %}\n{% unless forloop.prot %},{% endunless %}{% endfor %}",
  "\n{% if services.api.prot > 0 %}{% endif %}",
])("%j is refused, though the samples would not lead there", (text) => {
  expect(() => Template.compile("t.liquid", text)).toThrow(/^t.liquid:2: .* no field "prot"/);
});

test.each([
  ['{{ kv["absent"] }}', 'the key "absent" does not exist'],
  ['{% assign secret = kv["absent"] %}', 'the key "absent" does not exist'],
  ["{{ services.api.last.meta.zone }}", "undefined variable: services.api.last.meta.zone"],
  ['{{ kv["binary"] }}', 'the value of "binary" is not UTF-8'],
  [`{{ services.api | where_exp: "i", "i.id == kv.absent" }}`, 'the key "absent" does not exist'],
  ["{% liquid echo services.api.last.meta.zone %}", "undefined variable"],
  ["{% for s in services %}{% endfor %}", "services needs a name"],
  ['{{ services.api | join: "," }}', "this is not text"],
  ['{{ services["api.service.consul"].size }}', "expected a service's name alone"],
  ['{{ services["api\\n"].size }}', "expected a service's name alone"],
  ["{{ services.api }}", "this is not text"],
  ["{{ services.odd.first | host_port }}", '"a; } server { listen 1" is not an IP address'],
  ['{{ services.api | where_exp: "i", kv["app/a"] }}', "the expression of where_exp must be written"],
])("%j fails with its line", async (text, problem) => {
  await expect(render(`\n${text}`, CATALOG)).rejects.toThrow(`t.liquid:2: ${problem}`);
});

test("no filter takes its expression from the catalog", async () => {
  const names = Object.keys(filters).filter((name) => name.endsWith("_exp"));
  expect(names).toContain("where_exp");
  for (const name of names)
    await expect(render(`{{ services.api | ${name}: "i", kv.size }}`, CATALOG)).rejects.toThrow(
      "must be written",
    );
});

test("an empty template is refused, as it would empty the file", () => {
  expect(() => Template.compile("t.liquid", "\n")).toThrow("t.liquid is empty");
});

test("a shell reads back exactly what shell_quote was given", async () => {
  const value = `it's "$HOME" \`echo x\` \\\n;`;
  const script = await render("printf %s {{ kv.value | shell_quote }}", { keys: { value } });
  expect(execFileSync("sh", ["-c", script], { encoding: "utf8" })).toBe(value);
});

describe("limits", () => {
  const keys = { big: "x".repeat(500_000), n: "3000", huge: "100000000" };

  test.each([
    ["{% for n in (1..9) %}{{ kv.big }}{% endfor %}", "larger than 4 MiB"],
    [
      '{% assign a = "x" %}{% for n in (1..40) %}{% capture a %}{{ a }}{{ a }}{% endcapture %}{% endfor %}',
      "4 MiB",
    ],
    ["{% for n in (1..kv.huge) %}{% endfor %}", "memory alloc limit exceeded"],
  ])("%j is stopped", async (text, problem) => {
    await expect(render(text, { keys })).rejects.toThrow(problem);
  });

  test("a long rendering lets timers run, and ends at its time limit", async () => {
    const template = Template.compile(
      "t",
      "{% for a in (1..kv.n) %}{% for b in (1..kv.n) %}{% endfor %}{% endfor %}",
    );
    let hasRun = false;
    setTimeout(() => (hasRun = true));
    const read = () => [{ key: "n", bytes: Buffer.from(keys.n) }];
    await expect(template.render(read as never, 200)).rejects.toThrow("t:1: template render limit exceeded");
    expect(hasRun).toBe(true);
  });
});
