export { nameAt, newIp } from "./addresses.js";
export { defer } from "./cleanup.js";
export * from "./cli.js";
export * from "./consul.js";
export * from "./eventually.js";
export * from "./http.js";
export * from "./process.js";
export { tempDir } from "./temp.js";
