/** Serf's messages, which travel inside memberlist's. */
import {
  bool,
  bytes,
  dict,
  i64,
  list,
  optional,
  type Read,
  struct,
  text,
  u16,
  u32,
  u64,
  u8,
} from "../../codec/msgpack-reader.js";
import { MessageSet, repeated } from "./message-set.js";

const eventFields = { Name: text, Payload: bytes };

const definitions = {
  leave: { type: 0, body: repeated(struct({ LTime: u64, Node: text, Prune: bool })) },
  join: { type: 1, body: repeated(struct({ LTime: u64, Node: text })) },
  state: {
    type: 2,
    body: struct({
      LTime: u64,
      StatusLTimes: dict(u64),
      LeftMembers: list(text),
      EventLTime: u64,
      Events: list(optional(struct({ LTime: u64, Events: list(struct(eventFields)) }))),
      QueryLTime: u64,
    }),
  },
  userEvent: { type: 3, body: struct({ LTime: u64, ...eventFields, CC: bool }) },
  query: {
    type: 4,
    body: struct({
      LTime: u64,
      ID: u32,
      Addr: bytes,
      Port: u16,
      SourceNode: text,
      Filters: list(bytes),
      Flags: u32,
      RelayFactor: u8,
      Timeout: i64,
      Name: text,
      Payload: bytes,
    }),
  },
  queryResponse: { type: 5, body: struct({ LTime: u64, ID: u32, From: text, Flags: u32, Payload: bytes }) },
  conflictResponse: {
    type: 6,
    body: struct({
      Name: text,
      Addr: bytes,
      Port: u16,
      Tags: dict(text),
      Status: u8,
      ProtocolMin: u8,
      ProtocolMax: u8,
      ProtocolCur: u8,
      DelegateMin: u8,
      DelegateMax: u8,
      DelegateCur: u8,
    }),
  },
  keyRequest: { type: 7, body: struct({ Key: bytes }) },
  keyResponse: { type: 8, body: struct({ Result: bool, Message: text, Keys: list(text), PrimaryKey: text }) },
  /** Followed by the query response to pass on. */
  relay: {
    type: 9,
    body: struct({ DestAddr: struct({ IP: bytes, Port: u16, Zone: text }), DestName: text }),
  },
};

export const serfMessages = new MessageSet(definitions);
export type SerfBody<Kind extends keyof typeof definitions> = Read<(typeof definitions)[Kind]["body"]>;

export const queryFilters = new MessageSet({
  names: { type: 0, body: list(text) },
  tag: { type: 1, body: struct({ Tag: text, Expr: text }) },
});
