/** The library's option for each flag that the core's advice names. */
const OPTION_BY_FLAG: Record<string, string> = {
  bind: "bind",
  datacenter: "datacenter",
  "dns-port": "dns.port",
  encrypt: "encrypt",
  "http-port": "http.port",
  node: "node",
  "node-id": "nodeId",
  "serf-lan-port": "port",
};

const FLAG = /(?<=[ (])--([a-z-]+)(?: \(`\w+` in the library\))?/g;

/** The core words its advice for the command line, whose flags mean nothing to an application. */
export function namingOptions(message: string): string {
  return message.replace(FLAG, (whole, flag: string) =>
    Object.hasOwn(OPTION_BY_FLAG, flag) ? `\`${OPTION_BY_FLAG[flag]}\`` : whole,
  );
}
