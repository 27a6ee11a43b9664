// The package's own entry also loads its collectors, and with them `node:cluster`, `node:https` and more.
declare module "prom-client/lib/registry.js" {
  export { Registry as default } from "prom-client";
}
