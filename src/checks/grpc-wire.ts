// The two messages of grpc.health.v1, each of one field.
import { PbfWriter } from "pbf";
import { frameMessage, GrpcFrames } from "../codec/grpc-frames.js";
import { integer, message, one } from "../codec/protobuf.js";
import { messageOf, TsagentError } from "../runtime/errors.js";

const SERVING_STATUSES = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"];
const healthResponse = message<{ status: number }>({ 1: one("status", integer) });

export function encodeHealthRequest(service: string): Buffer {
  const writer = new PbfWriter();
  if (service) writer.writeStringField(1, service);
  return frameMessage(writer.finish());
}

/** The name of the serving status. Throws MALFORMED. */
export function decodeHealthResponse(body: Buffer): string {
  try {
    const [reply, ...more] = new GrpcFrames(body.length).push(body);
    if (!reply || more.length > 0) throw new Error("it does not hold exactly one message");
    const { status } = healthResponse.decode(reply);
    return SERVING_STATUSES[status] ?? String(status);
  } catch (cause) {
    throw new TsagentError("MALFORMED", `the reply is not a HealthCheckResponse: ${messageOf(cause)}`, {
      cause,
    });
  }
}
