export { startAgent } from "./library/start.js";
export type * from "./library/types/agent.js";
export type * from "./library/types/data.js";
export type * from "./library/types/observing.js";
export type * from "./library/types/options.js";
export type * from "./library/types/services.js";
export { type ErrorCode, TsagentError } from "./runtime/errors.js";
