// What passes between the application's thread and the engine, which runs the agent. All of it is plain data.
import type { Credentials } from "../agent/enrolment/enrolment.js";
import type { MembershipOptions } from "../agent/membership/options.js";
import type { AgentOptions } from "../agent/options.js";
import type { SavedCheck, SavedService } from "../agent/registry.js";
import type { LastResult } from "../checks/stored-results.js";
import type { DnsOptions } from "../dns/options.js";
import type { HttpOptions } from "../http/options.js";
import type { Endpoint } from "../runtime/address.js";
import { type ErrorCode, TsagentError } from "../runtime/errors.js";
import type { LogFields } from "../runtime/logger.js";
import { explain } from "../runtime/setting-error.js";
import type { Calls } from "./engine/calls.js";
import type { Instance, NodeIdentity } from "./types/data.js";
import { asLibraryOption } from "./wording.js";

export const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];
export type LogLine = [level: LogLevel, fields: LogFields, message: string];

export interface Setup {
  agent: AgentOptions & Pick<MembershipOptions, "recentServers">;
  http?: HttpOptions;
  dns?: DnsOptions;
  /** Absent if nobody reads the log. */
  logLevel?: LogLevel;
  /** What a login or auto_config gave an earlier engine. */
  credentials?: Credentials;
  /** Present when an earlier engine has died. */
  restore?: { services: SavedService[]; checks: SavedCheck[] };
}

export interface Started {
  node: NodeIdentity;
  httpAddress?: string;
  dnsEndpoint?: Endpoint;
}

export interface ErrorData {
  code: ErrorCode;
  message: string;
}

/** One state of a watch. */
export interface Observation {
  /** Absent while the answer stays as it is. */
  content?:
    | { type: "whole"; answer: object }
    | { type: "instances"; isFirst: boolean; changes: Map<string, Instance | undefined> }
    /** The last answer may no longer be shown. */
    | { type: "none" };
  stale: boolean;
  error?: ErrorData;
  /** `always`: the answer cannot be had. `at first`: waiting for a first answer would only hide a mistake. */
  isFinal?: "always" | "at first";
  /** Why the answer is empty, if ACLs emptied it. */
  hidden?: ErrorData;
}

/** What the engine says unasked. A `saved` that is absent means that the entry is gone. */
export type Notice =
  | { type: "service"; id: string; saved?: SavedService }
  | { type: "check"; id: string; saved?: SavedCheck }
  | { type: "result"; id: string; result: LastResult }
  | { type: "reaped"; id: string }
  | { type: "address"; address: string }
  | { type: "keys"; keys: string[] }
  | { type: "credentials"; credentials: Credentials }
  | { type: "servers"; addresses: string[] }
  /** Trouble that is told once, where a `problem` stands until the next. */
  | { type: "incident"; error: ErrorData }
  | { type: "problem"; error?: ErrorData };

/** Items come a batch at a time, each after the `ack` of the last. This ID stands for the log's. */
export const LOG_ID = 0;

/**
 * The calls that are sent again to the next worker when one dies, which may have carried them out already. Any
 * other call fails with WORKER_FAILED. List a call only if doing it twice is the same as doing it once.
 */
export const SAFE_TO_REPLAY: readonly (keyof Calls)[] = [
  "joined",
  "status",
  "members",
  "figures",
  "rpc",
  "service",
  "check",
  "synced",
  "read",
  "watch",
  "member",
  "userEvent",
  "register",
  "registerCheck",
  "deregister",
  "confirm",
  "heartbeat",
  "maintain",
  "unlock",
  "reload",
  "withdraw",
  "leave",
];

export type ToEngine =
  | { type: "start"; setup: Setup }
  | { type: "call"; id: number; name: string; args: unknown }
  | { type: "ack" | "cancel"; id: number };

export type FromEngine =
  | { type: "started"; started: Started }
  | { type: "result"; id: number; value?: unknown; error?: ErrorData }
  | { type: "items"; id: number; items: unknown[] }
  | { type: "notice"; notice: Notice }
  /** The last message. It has an error if the start failed. */
  | { type: "stopped"; error?: ErrorData };

export function toErrorData(error: unknown): ErrorData {
  const code = error instanceof TsagentError ? error.code : "INTERNAL";
  return { code, message: explain(error, asLibraryOption) };
}

export function fromErrorData({ code, message }: ErrorData): TsagentError {
  return new TsagentError(code, message);
}
