/** Caps on everything that a peer can grow. docs/gossip.md lists them for operators. */

/** What we send in one datagram, all layers included. */
export const MAX_PACKET_BYTES = 1400;
/** What the compressed parts of one datagram may expand to, together. */
export const MAX_INFLATED_PACKET_BYTES = 64 * 1024;
/** Compound and compressed wrappers inside one another. Go sends at most three. */
export const MAX_WRAPPER_DEPTH = 4;
export const MAX_PACKET_MESSAGES = 512;

/** One TCP message, as it travels and after decompression. */
export const MAX_FRAME_BYTES = 8 * 1024 * 1024;
export const MAX_INFLATED_FRAME_BYTES = 24 * 1024 * 1024;
/** Members in a peer's Serf state, which lists those that have gone for days. We keep only those that we know. */
export const MAX_STATUSES = 500_000;
/** Other msgpack values in one message, and those in one member's record. */
export const MAX_MESSAGE_VALUES = 150_000;
export const MAX_RECORD_VALUES = 64;
export const MAX_INBOUND_STREAMS = 64;
/** Held for all inbound connections together. */
export const MAX_INBOUND_BYTES = 2 * MAX_FRAME_BYTES;
/** The whole life of a TCP exchange, however steadily its bytes trickle in. */
export const STREAM_TIMEOUT_MS = 10_000;

export const MAX_MEMBERS = 20_000;
/** Failed and left members that are still listed. The oldest goes first. */
export const MAX_DEPARTED_MEMBERS = 2_048;
export const MAX_NAME_LENGTH = 512;
/** Twice Serf's own limit, which older servers do not enforce. */
export const MAX_META_BYTES = 1_024;

/** In each broadcast queue. */
export const MAX_QUEUED_BROADCASTS = 4_096;
/** Intents about members that we have not met yet. */
export const MAX_EARLY_INTENTS = 2_048;
/** Events, and likewise queries, remembered in order to tell repeats. */
export const MAX_REMEMBERED = 2_048;
export const MAX_EVENT_BYTES = 1_400;
/** Indirect pings that we are carrying out for others. */
export const MAX_RELAYED_PINGS = 256;
/** Members that we are probing out of turn. */
export const MAX_PRIVATE_SUSPICIONS = 32;
export const MAX_KEYS = 64;

/** Two, so that a crash is still seen when one holder dies with the member. */
export const OWN_LIFELINES = 2;
/** Four times the average, so that a member seldom has to ask twice. */
export const MAX_HELD_LIFELINES = 8;
