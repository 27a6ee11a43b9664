// Loaded when `agent.lookup` first meets an instance whose address is a host name.
export { resolveHost } from "../runtime/resolver.js";
