import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildCli } from "./build-cli.js";
import { buildLibrary } from "./build-library.js";
import { licenceNotices } from "./lib/bundle.js";
import { DIST } from "./lib/paths.js";

mkdirSync(DIST, { recursive: true });
const bundledPackages = await Promise.all([buildCli(), buildLibrary()]);
writeFileSync(join(DIST, "THIRD-PARTY-NOTICES.txt"), licenceNotices(bundledPackages.flat()));
