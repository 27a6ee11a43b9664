// The messages of Consul's `subscribe.StateChangeSubscription`, read into the structs that RPC replies hold.
import { PbfWriter } from "pbf";
import {
  converted,
  embedded,
  flag,
  integer,
  map,
  message,
  one,
  repeated,
  text,
} from "../../codec/protobuf.js";
import { TsagentError } from "../../runtime/errors.js";
import type { HealthEvent, Subscription } from "../caller.js";
import type { ServiceHealth } from "../types.js";

const SERVICE_HEALTH_TOPIC = 1;
const DEREGISTER = 1;

const raftIndex = embedded(
  message<object>({ 1: one("CreateIndex", integer), 2: one("ModifyIndex", integer) }),
);
const locality = one("Locality", message({ 1: one("Region", text), 2: one("Zone", text) }));

const nanoseconds = converted(
  message<{ seconds: number; nanos: number }>({ 1: one("seconds", integer), 2: one("nanos", integer) }),
  ({ seconds, nanos }) => seconds * 1e9 + nanos,
  0,
);
const headerValues = converted(
  message<{ values: string[] | null }>({ 1: repeated("values", text) }),
  ({ values }) => values,
  null,
);

const node = message({
  1: one("ID", text),
  2: one("Node", text),
  3: one("Address", text),
  4: one("Datacenter", text),
  5: map("TaggedAddresses", text),
  6: map("Meta", text),
  7: raftIndex,
  8: one("Partition", text),
  9: one("PeerName", text),
  10: locality,
});

/** Only a service with a `Kind` has a proxy's settings, and those are followed with blocking queries. */
const NO_PROXY = { Mode: "", MeshGateway: {}, Expose: {}, TransparentProxy: {}, AccessLogs: {} };
const peerMeta = message({
  1: repeated("SNI", text),
  2: repeated("SpiffeID", text),
  3: one("Protocol", text),
});
const connect = message({ 1: one("Native", flag), 4: one("PeerMeta", peerMeta) });

const service = message({
  1: one("Kind", text),
  2: one("ID", text),
  3: one("Service", text),
  4: repeated("Tags", text),
  5: one("Address", text),
  6: map("Meta", text),
  7: one("Port", integer),
  8: one("Weights", message({ 1: one("Passing", integer), 2: one("Warning", integer) })),
  9: one("EnableTagOverride", flag),
  11: one(
    "Proxy",
    converted(message({}), () => NO_PROXY, NO_PROXY),
  ),
  12: one("Connect", connect, connect.empty),
  14: raftIndex,
  15: map("TaggedAddresses", message({ 1: one("Address", text), 2: one("Port", integer) })),
  17: one("SocketPath", text),
  18: one("PeerName", text),
  19: locality,
  20: repeated("Ports", message({ 1: one("Port", integer), 2: one("Name", text), 3: one("Default", flag) })),
});

const definition = message<object>({
  1: one("HTTP", text),
  2: one("TLSSkipVerify", flag),
  3: map("Header", headerValues),
  4: one("Method", text),
  5: one("TCP", text),
  6: one("Interval", nanoseconds),
  7: one("Timeout", nanoseconds),
  8: one("DeregisterCriticalServiceAfter", nanoseconds),
  9: one("OutputMaxSize", integer),
  10: repeated("ScriptArgs", text),
  11: one("DockerContainerID", text),
  12: one("Shell", text),
  13: one("GRPC", text),
  14: one("GRPCUseTLS", flag),
  15: one("AliasNode", text),
  16: one("AliasService", text),
  17: one("TTL", nanoseconds),
  18: one("Body", text),
  19: one("TLSServerName", text),
  20: one("H2PING", text),
  21: one("H2PingUseTLS", flag),
  22: one("DisableRedirects", flag),
  23: one("UDP", text),
  24: one("OSService", text),
  25: one("TCPUseTLS", flag),
});

/** Agents leave a check's definition empty, so nearly all checks can share one. */
const NO_DEFINITION = {};
const sharedIfEmpty = (fields: object): object =>
  Object.values(fields).some(Boolean) ? fields : NO_DEFINITION;

const check = message({
  1: one("Node", text),
  2: one("CheckID", text),
  3: one("Name", text),
  4: one("Status", text),
  5: one("Notes", text),
  6: one("Output", text),
  7: one("ServiceID", text),
  8: one("ServiceName", text),
  9: repeated("ServiceTags", text),
  10: one("Definition", converted(definition, sharedIfEmpty, NO_DEFINITION)),
  11: raftIndex,
  12: one("Type", text),
  14: one("ExposedPort", integer),
  15: one("Interval", text),
  16: one("Timeout", text),
  17: one("PeerName", text),
});

interface Update {
  op: number;
  instance: Partial<ServiceHealth> | null;
}

const instance = message({ 1: one("Node", node), 2: one("Service", service), 3: repeated("Checks", check) });
const update = one("update", message({ 1: one("op", integer), 2: one("instance", instance) }));

const event = message<{
  index: number;
  endOfSnapshot: boolean;
  newSnapshot: boolean;
  batch: { events: { update: Update | null }[] | null } | null;
  update: Update | null;
}>({
  1: one("index", integer),
  2: one("endOfSnapshot", flag),
  3: one("newSnapshot", flag),
  4: one("batch", message({ 1: repeated("events", message({ 10: update })) })),
  10: update,
});

/** Throws MALFORMED. */
export function decodeEvent(bytes: Buffer): HealthEvent {
  const { index, endOfSnapshot, newSnapshot, batch, update } = event.decode(bytes);
  if (newSnapshot) return { type: "new snapshot" };
  if (endOfSnapshot) return { type: "end of snapshot", index };
  const registered: ServiceHealth[] = [];
  const deregistered: ServiceHealth[] = [];
  for (const each of batch ? (batch.events ?? []).map((inner) => inner.update) : [update]) {
    if (!each?.instance?.Node || !each.instance.Service)
      throw new TsagentError("MALFORMED", "a streamed event names no instance");
    (each.op === DEREGISTER ? deregistered : registered).push(each.instance as ServiceHealth);
  }
  return { type: "changes", index, registered, deregistered, bytes: bytes.length };
}

export function encodeSubscription({
  service,
  peer = "",
  token,
  datacenter,
  index,
}: Subscription): Uint8Array {
  const writer = new PbfWriter();
  writer.writeVarintField(1, SERVICE_HEALTH_TOPIC);
  // Older servers read the service from field 2, and newer ones from the named subject in field 10.
  writer.writeStringField(2, service);
  writer.writeStringField(3, token);
  writer.writeVarintField(4, index);
  writer.writeStringField(5, datacenter);
  writer.writeStringField(8, peer);
  const writeSubject = (): void => {
    writer.writeStringField(1, service);
    writer.writeStringField(4, peer);
  };
  writer.writeMessage(10, writeSubject, undefined);
  return writer.finish();
}
