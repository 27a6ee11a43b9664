import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildCli } from "./build-cli.js";
import { buildLibrary } from "./build-library.js";
import { billOfMaterials, licenceNotices } from "./lib/bundled-packages.js";
import { DIST } from "./lib/paths.js";

mkdirSync(DIST, { recursive: true });
const packageFolders = [...new Set((await Promise.all([buildCli(), buildLibrary()])).flat())].sort();
writeFileSync(join(DIST, "THIRD-PARTY-NOTICES.txt"), licenceNotices(packageFolders));
writeFileSync(join(DIST, "sbom.cdx.json"), billOfMaterials(packageFolders));
