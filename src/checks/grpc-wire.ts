// The two messages of grpc.health.v1, each of one field.
import { PbfWriter } from "pbf";
import { frameMessage, GrpcFrames } from "../codec/grpc-frames.js";
import { integer, message, one } from "../codec/protobuf.js";
import { TsagentError } from "../runtime/errors.js";

const SERVING_STATUSES = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"];
const healthResponse = message<{ status: number }>({ 1: one("status", integer) });

export function encodeHealthRequest(service: string): Buffer {
  const writer = new PbfWriter();
  if (service) writer.writeStringField(1, service);
  return frameMessage(writer.finish());
}

/** The name of the serving status. Throws MALFORMED. */
export function decodeHealthResponse(body: Buffer): string {
  const [reply, ...more] = new GrpcFrames(body.length).push(body);
  if (!reply || more.length > 0)
    throw new TsagentError("MALFORMED", "the reply is not a HealthCheckResponse");
  const { status } = healthResponse.decode(reply);
  return SERVING_STATUSES[status] ?? String(status);
}
