import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildLibrary } from "./build-library.js";
import { bundle, licenceNotices } from "./lib/bundle.js";
import { DIST, ROOT } from "./lib/paths.js";

mkdirSync(DIST, { recursive: true });
const bundledPackages = await Promise.all([
  existsSync(join(ROOT, "src/cli/main.ts")) ? bundle("src/cli/main.ts", "dist/cli.cjs") : [],
  buildLibrary(),
]);
writeFileSync(join(DIST, "THIRD-PARTY-NOTICES.txt"), licenceNotices(bundledPackages.flat()));
