import { boolean, text } from "../../input/shape.js";
import { indexes, nanoseconds, struct, uint64 } from "../messages/bodies.js";
import type { Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import type { Struct } from "../messages/shapes.js";
import { durationJson, timeJson } from "../messages/times.js";
import { forward, read, readRoute } from "../reads/forward.js";
import { type Api, type Route, usualBody } from "../route.js";

const SERF_STATUSES = ["none", "alive", "leaving", "left", "failed"];

/** A write replaces the whole configuration, with these for what it leaves out. */
const DEFAULTS = {
  CleanupDeadServers: true,
  LastContactThreshold: 200e6,
  MaxTrailingLogs: 250,
  ServerStabilizationTime: 10e9,
};

const configuration = struct({
  CleanupDeadServers: boolean,
  LastContactThreshold: nanoseconds,
  MaxTrailingLogs: uint64,
  MinQuorum: uint64,
  ServerStabilizationTime: nanoseconds,
  RedundancyZoneTag: text,
  DisableUpgradeMigration: boolean,
  UpgradeVersionTag: text,
  ...indexes,
});

async function configure(api: Api, request: ApiRequest): Promise<Reply> {
  const ModifyIndex = request.uint64("cas");
  const Config = { ...DEFAULTS, ...request.body(configuration), CreateIndex: undefined, ModifyIndex };
  const CAS = ModifyIndex !== undefined;
  const applied = await forward(api, request, "Operator.AutopilotSetConfiguration", { Config, CAS });
  // The servers answer false to a write without a condition.
  return { json: applied || !CAS };
}

async function health(api: Api, request: ApiRequest): Promise<Reply> {
  const { result } = await read(api, request, "Operator.ServerHealth", {});
  const Servers = (result.Servers as Struct[] | null)?.map((server) => ({
    ...server,
    SerfStatus: SERF_STATUSES[server.SerfStatus as number],
    LastContact: durationJson(server.LastContact),
    StableSince: timeJson(server.StableSince)?.replace(/\.\d+/, ""),
  }));
  return { status: result.Healthy ? 200 : 429, json: { ...result, Servers: Servers ?? null } };
}

type ServerState = Record<"Server" | "Stats" | "Health", Struct> & { State: string };

function serverStateJson({ Server, Stats, Health, State }: ServerState): object {
  const { ID, Name, Address, NodeStatus, Version, Meta, NodeType } = Server;
  return {
    ID,
    Name,
    Address,
    NodeStatus,
    Version,
    LastContact: durationJson(Stats.LastContact),
    LastTerm: Stats.LastTerm,
    LastIndex: Stats.LastIndex,
    Healthy: Health.Healthy,
    StableSince: timeJson(Health.StableSince),
    ReadReplica: false,
    Status: State,
    Meta,
    NodeType,
  };
}

function stateJson({ Healthy, FailureTolerance, Leader, Voters, Servers }: Struct): object {
  const servers = Object.entries((Servers ?? {}) as Record<string, ServerState>);
  return {
    Healthy,
    FailureTolerance,
    OptimisticFailureTolerance: 0,
    Servers: Object.fromEntries(servers.map(([id, server]) => [id, serverStateJson(server)])),
    Leader,
    Voters: Voters ?? [],
  };
}

const CONFIGURATION_PATH = "/v1/operator/autopilot/configuration";

export const autopilotRoutes: Route[] = [
  readRoute(CONFIGURATION_PATH, "Operator.AutopilotGetConfiguration", {
    json: (config) => ({
      ...config,
      LastContactThreshold: durationJson(config.LastContactThreshold),
      ServerStabilizationTime: durationJson(config.ServerStabilizationTime),
    }),
  }),
  { method: "PUT", path: CONFIGURATION_PATH, access: "servers", maxBodyBytes: usualBody, handle: configure },
  { method: "GET", path: "/v1/operator/autopilot/health", access: "servers", handle: health },
  readRoute("/v1/operator/autopilot/state", "Operator.AutopilotState", { json: stateJson }),
];
