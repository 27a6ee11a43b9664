import type { ClientHttp2Session, IncomingHttpHeaders } from "node:http2";
import { unescape } from "node:querystring";
import { hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import type { Attempt, Outcome, ProbeOf } from "./attempt.js";
import { parseCheckAddress, reasonOf } from "./dial.js";
import { decodeHealthResponse, encodeHealthRequest } from "./grpc-wire.js";
import { openHttp2 } from "./http2.js";

const MAX_REPLY_BYTES = 64 * 1024;
/** The grpc-timeout header holds at most eight digits. */
const MAX_TIMEOUT_MS = 99_999_999;
const CODE_NAMES = (
  "OK Canceled Unknown InvalidArgument DeadlineExceeded NotFound AlreadyExists PermissionDenied " +
  "ResourceExhausted FailedPrecondition Aborted OutOfRange Unimplemented Internal Unavailable DataLoss " +
  "Unauthenticated"
).split(" ");

interface Reply {
  /** Headers and trailers together: a server may send the status in either. */
  headers: IncomingHttpHeaders;
  body: Buffer;
}

/** Calls the standard health service at `host:port`, for the whole server or for `host:port/service`. */
export async function checkGrpc(probe: ProbeOf<"grpc">, attempt: Attempt): Promise<Outcome> {
  const [address = "", ...service] = probe.target.split("/");
  const failed = (code: string, description: string): Outcome => ({
    status: "critical",
    output: `rpc error: code = ${code} desc = ${description.slice(0, attempt.outputMaxSize)}`,
  });
  try {
    const session = await openHttp2(parseCheckAddress(address), probe, attempt);
    const { headers, body } = await callHealth(session, service.join("/"), attempt.timeoutMs);
    const code = headers["grpc-status"];
    if (code === undefined)
      return failed("Unknown", `the reply (HTTP status ${headers[":status"]}) has no gRPC status`);
    if (code !== "0")
      return failed(CODE_NAMES[Number(code)] ?? "Unknown", unescape(String(headers["grpc-message"] ?? "")));
    const serving = decodeHealthResponse(body);
    if (serving === "SERVING") return { status: "passing", output: `gRPC check ${probe.target}: success` };
    return { status: "critical", output: `gRPC ${probe.target} serving status: ${serving}` };
  } catch (error) {
    if (attempt.signal.aborted) return failed("DeadlineExceeded", "context deadline exceeded");
    if (hasCode(error, "MALFORMED", "LIMIT_EXCEEDED")) return failed("Internal", messageOf(error));
    return failed("Unavailable", `connection error: ${reasonOf(error)}`);
  }
}

function callHealth(session: ClientHttp2Session, service: string, timeoutMs: number): Promise<Reply> {
  return new Promise((resolve, reject) => {
    session.on("error", reject);
    const stream = session.request({
      ":method": "POST",
      ":path": "/grpc.health.v1.Health/Check",
      "content-type": "application/grpc",
      "grpc-timeout": `${Math.min(Math.ceil(timeoutMs), MAX_TIMEOUT_MS)}m`,
      "user-agent": "Consul Health Check",
      te: "trailers",
    });
    const reply: Reply = { headers: {}, body: Buffer.alloc(0) };
    const addHeaders = (headers: IncomingHttpHeaders): void => void Object.assign(reply.headers, headers);
    stream.on("response", addHeaders).on("trailers", addHeaders).on("error", reject);
    stream.on("data", (chunk: Buffer) => {
      reply.body = Buffer.concat([reply.body, chunk]);
      if (reply.body.length > MAX_REPLY_BYTES)
        stream.destroy(new TsagentError("LIMIT_EXCEEDED", `the reply is over ${MAX_REPLY_BYTES} bytes`));
    });
    stream.on("close", () => {
      if (":status" in reply.headers && !session.destroyed) resolve(reply);
      else if ("grpc-status" in reply.headers) resolve(reply);
      else reject(new TsagentError("CONNECTION_FAILED", "the connection closed before the reply"));
    });
    stream.end(encodeHealthRequest(service));
  });
}
