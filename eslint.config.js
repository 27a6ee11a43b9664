import js from "@eslint/js";
import tseslint from "typescript-eslint";

/** Top to bottom. A folder imports from later rows, and from its own row unless that row is `apart`. */
const LAYERS = [
  { folders: ["testing"] },
  { folders: ["cli"] },
  { folders: ["templates"] },
  { folders: ["library", "load", "doctor"], apart: true },
  { folders: ["config"] },
  { folders: ["options"] },
  { folders: ["http", "dns"], apart: true },
  { folders: ["input"] },
  { folders: ["agent"] },
  { folders: ["checks", "cloud"], apart: true },
  { folders: ["discovery", "store"], apart: true },
  { folders: ["catalog"] },
  { folders: ["acl"] },
  { folders: ["gossip", "rpc"], apart: true },
  { folders: ["codec", "runtime"] },
];

const layerRules = LAYERS.flatMap(({ folders, apart }, row) =>
  folders.flatMap((folder) => {
    const above = LAYERS.slice(0, row).flatMap((layer) => layer.folders);
    const forbidden = [...above, ...(apart ? folders.filter((other) => other !== folder) : [])];
    if (forbidden.length === 0) return [];
    const pattern = {
      regex: `^(\\.\\./)+(${forbidden.join("|")})/`,
      message: "Imports point down the table in docs/architecture.md.",
    };
    return {
      files: [`src/${folder}/**`],
      rules: { "no-restricted-imports": ["error", { patterns: [pattern] }] },
    };
  }),
);

export default tseslint.config(
  { ignores: ["dist", ".cache", "test/fixtures"] },
  js.configs.recommended,
  tseslint.configs.recommended,
  {
    rules: {
      // Node's globals are many; tsc finds undefined names in the source.
      "no-undef": "off",
      eqeqeq: ["error", "always", { null: "ignore" }],
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_", ignoreRestSiblings: true }],
    },
  },
  { files: ["**/*.cjs"], rules: { "@typescript-eslint/no-require-imports": "off" } },
  {
    files: ["src/**/*.ts"],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      // An unhandled rejection would end the application that we live in.
      "@typescript-eslint/no-floating-promises": "error",
      "@typescript-eslint/no-misused-promises": "error",
      "@typescript-eslint/explicit-module-boundary-types": "error",
    },
  },
  layerRules,
  {
    files: ["src/index.ts", "src/grpc.ts"],
    rules: {
      "no-restricted-imports": [
        "error",
        { patterns: [{ regex: "^\\./testing", message: "Only tsagent/testing loads the test cluster." }] },
      ],
    },
  },
  { files: ["src/agent/membership/**", "src/gossip/join/**"], rules: { complexity: ["error", 15] } },
  {
    files: ["src/agent/**"],
    rules: {
      "@typescript-eslint/no-restricted-imports": [
        "error",
        {
          patterns: [
            {
              regex: "/gossip/(pool|messenger|inbound|leave|departure|join/admission|swim/|serf/)",
              allowTypeImports: true,
              message: "The agent drives gossip through the Gossip interface in gossip/gossip.ts.",
            },
          ],
        },
      ],
    },
  },
);
