import { Child } from "../../scripts/lib/child.js";
import { TSAGENT_BIN } from "../../scripts/lib/paths.js";
import { HttpConnection, indexOf } from "../lib/http-client.js";
import { agentArgs, CONSUL_BIN, nameAt, newIp, type Server, until } from "../lib/peers.js";
import type { Side } from "./results.js";

/** One of the two clients, started by the same command line and the same config file. */
export class Subject {
  readonly ip = newIp();
  readonly name = nameAt(this.ip);
  readonly child: Child;
  readonly spawnedAt: number;

  /** `wrapper` is a command that runs the rest of its arguments. */
  constructor(
    readonly side: Side,
    server: Server,
    config: object = {},
    wrapper: string[] = [],
  ) {
    const program = side === "go" ? [CONSUL_BIN] : [side, TSAGENT_BIN];
    const [command, ...args] = [
      ...wrapper,
      ...program,
      ...agentArgs(this.ip, { retry_join: [server.ip], ...config }),
    ];
    this.spawnedAt = performance.now();
    this.child = new Child(command!, args);
  }

  /** Connects as soon as the HTTP port is open. */
  async connect(): Promise<HttpConnection> {
    let connection: HttpConnection | undefined;
    await until("the HTTP port opens", async () => (connection = await HttpConnection.open(this.ip)), 2);
    return connection!;
  }
}

/** Follows a blocking query on the server until its answer is accepted, and gives the time of that answer. */
export async function seenOnServer<Body>(
  server: Server,
  path: string,
  accepts: (body: Body) => boolean,
): Promise<number> {
  const connection = await HttpConnection.open(server.ip);
  const deadline = performance.now() + 120_000;
  try {
    for (let index = "0"; performance.now() < deadline;) {
      const { head, body } = await connection.request(
        "GET",
        `${path}${path.includes("?") ? "&" : "?"}wait=10s&index=${index}`,
      );
      const seenAt = performance.now();
      if (accepts(JSON.parse(body) as Body)) return seenAt;
      index = indexOf(head);
    }
    throw new Error(`the server never showed the expected answer at ${path}`);
  } finally {
    connection.close();
  }
}

/** When the server first lists exactly `count` passing instances. */
export function seenPassing(server: Server, service: string, count = 1): Promise<number> {
  return seenOnServer<unknown[]>(
    server,
    `/v1/health/service/${service}?passing`,
    (found) => found.length === count,
  );
}
