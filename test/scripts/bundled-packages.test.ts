import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { DIST, ROOT } from "../../scripts/lib/paths.js";

const read = (...path: string[]) => JSON.parse(readFileSync(join(...path), "utf8"));

test("the SBOM names what is bundled, directly or not, at its locked version, and no build tool", () => {
  const { packages } = read(ROOT, "package-lock.json");
  const { bomFormat, components } = read(DIST, "sbom.cdx.json");
  const purls = components.map(({ purl }) => purl);
  const locked = (name: string) => packages[`node_modules/${name}`].version;

  expect(bomFormat).toBe("CycloneDX");
  expect(purls).toContain(`pkg:npm/%40noble/ciphers@${locked("@noble/ciphers")}`);
  for (const name of ["msgpackr", "commander", "pino", "sonic-boom"])
    expect(purls).toContain(`pkg:npm/${name}@${locked(name)}`);
  expect(purls.join()).not.toMatch(/vitest|esbuild|typescript/);
});
