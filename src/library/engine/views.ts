// From the servers' and gossip's shapes to the library's.
import type { Membership } from "../../agent/membership/membership.js";
import type { AgentStatus as CoreStatus } from "../../agent/status.js";
import type { UserEvent as CoreEvent } from "../../agent/user-events.js";
import { worstStatus } from "../../catalog/health.js";
import { mainPort } from "../../catalog/ports.js";
import type * as Go from "../../rpc/types.js";
import type { AgentStatus, Instance, KvEntry, Member, UserEvent } from "../types/data.js";

export function instanceOf({ Node, Service, Checks }: Go.ServiceHealth): Instance {
  const status = worstStatus(Checks);
  const weights = {
    passing: Service.Weights?.Passing ?? 1,
    warning: Service.Weights?.Warning ?? 1,
    critical: 0,
  };
  return {
    id: Service.ID,
    name: Service.Service,
    address: Service.Address || Node.Address,
    port: mainPort(Service.Port, Service.Ports),
    ports: Object.fromEntries(Service.Ports?.map(({ Name, Port }) => [Name, Port]) ?? []),
    tags: Service.Tags ?? [],
    meta: Service.Meta ?? {},
    status,
    weight: weights[status],
    node: Node.Node,
    datacenter: Node.Datacenter,
  };
}

// Bytes are copied here, because sending a Buffer sends all the memory that it shares.

export function entryOf({ Key, Value, Flags, ModifyIndex, Session }: Go.KvEntry): KvEntry {
  return {
    key: Key,
    value: Value?.toString() ?? "",
    bytes: new Uint8Array(Value ?? []),
    flags: Flags,
    modifyIndex: Number(ModifyIndex),
    ...(Session && { session: Session }),
  };
}

export function userEventOf({ id, name, payload }: CoreEvent): UserEvent {
  return { id, name, payload: payload.toString(), bytes: new Uint8Array(payload) };
}

export function memberOf({ name, host, port, status, tags }: Membership["self"]): Member {
  return { name, address: host, port, status, server: tags.role === "consul", tags };
}

export function statusOf({ ready, reason, membership, servers, services, checks }: CoreStatus): AgentStatus {
  return { ready, reason, membership, servers, services, checks };
}
