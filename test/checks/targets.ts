import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Http2ServerRequest, Http2ServerResponse } from "node:http2";
import type { Server, Socket } from "node:net";
import { defer } from "../support/cleanup.js";

/** Listens on a free loopback port until the test ends, and gives `host:port`. */
export async function serve(server: Server, host = "127.0.0.1") {
  const sockets = new Set<Socket>();
  server.on("connection", (socket) => sockets.add(socket.on("error", () => {})));
  await once(server.listen(0, host), "listening");
  defer(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return `${host}:${server.address().port}`;
}

/** Routes for HTTP checks. `/echo` tells what it was sent. */
export async function httpRoutes(request: IncomingMessage, response: ServerResponse) {
  const { pathname, searchParams } = new URL(request.url!, "http://target");
  const [, route, argument] = pathname.split("/");
  const body = Buffer.concat(await request.toArray()).toString();
  if (route === "status") return response.writeHead(Number(argument)).end(`it is ${argument}`);
  if (route === "redirect")
    return response.writeHead(Number(argument), { location: searchParams.get("to")! }).end();
  if (route === "loop") return response.writeHead(302, { location: "/loop" }).end();
  if (route === "long") return response.end(`${"x".repeat(100_000)}the end`);
  if (route === "hang-up") return request.socket.destroy();
  if (route === "endless") return response.write("so far");
  if (route === "echo") {
    const names = ["host", "user-agent", "accept", "authorization", "connection", "x-probe"];
    const headers = Object.fromEntries(names.map((name) => [name, request.headers[name]]));
    return response.end(Buffer.from(JSON.stringify({ method: request.method, body, ...headers }), "latin1"));
  }
}

/** grpc.health.v1, where the service's name picks the answer. */
export async function grpcRoutes(request: Http2ServerRequest, response: Http2ServerResponse) {
  const frame = Buffer.concat(await request.toArray());
  const service = frame.subarray(7).toString();
  const message = { "": [8, 1], "up/v1": [8, 1], down: [8, 2], unset: [], garbage: [8] }[service];
  if (service === "silent") return;
  response.setHeader("content-type", "application/grpc");
  if (!message) {
    const headers = { "grpc-status": 5, "grpc-message": "unknown service %C3%A9" };
    return request.stream.respond({ "content-type": "application/grpc", ...headers }, { endStream: true });
  }
  response.addTrailers({ "grpc-status": 0 });
  response.end(Buffer.from([0, 0, 0, 0, message.length, ...message]));
}

/** A zombie counts as gone: whether it is reaped is up to the machine's init. */
export function isRunning(pid: number) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}
