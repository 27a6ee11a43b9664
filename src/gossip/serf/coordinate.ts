/** Vivaldi network coordinates, with the height, adjustment and gravity that Serf adds. Distances are in seconds. */
import { decodeAs, float, list, struct } from "../../codec/msgpack-reader.js";
import { encode } from "../../codec/msgpack.js";
import type { Random } from "../../runtime/random.js";
import type { Peer } from "../swim/peer-table.js";
import { withType } from "../wire/message-set.js";

/** With Go's field names, as acks and the catalog have it. */
export interface Coordinate {
  readonly Vec: readonly number[];
  readonly Error: number;
  readonly Adjustment: number;
  readonly Height: number;
}

const DIMENSIONS = 8;
const MAX_ERROR = 1.5;
const MIN_HEIGHT = 1e-5;
/** How far one sample may move our error estimate and our position. */
const GAIN = 0.25;
const ADJUSTMENT_SAMPLES = 20;
const GRAVITY_RANGE = 150;
const MAX_RTT = 10;
const TINY = 1e-6;
const PAYLOAD_VERSION = 1;

const ORIGIN: Coordinate = {
  Vec: Array<number>(DIMENSIONS).fill(0),
  Error: MAX_ERROR,
  Adjustment: 0,
  Height: MIN_HEIGHT,
};
const wireCoordinate = struct({ Vec: list(float), Error: float, Adjustment: float, Height: float });

/** The coordinate in an ack's payload, if it holds a usable one. */
export function readCoordinate(payload: Buffer): Coordinate | undefined {
  try {
    const coordinate = payload[0] === PAYLOAD_VERSION && decodeAs(wireCoordinate, payload, 1).value;
    return coordinate && isValid(coordinate) ? coordinate : undefined;
  } catch {
    return undefined;
  }
}

/** The round-trip time that two coordinates predict. */
export function distance(a: Coordinate, b: Coordinate): number {
  const raw = rawDistance(a, b);
  const adjusted = raw + a.Adjustment + b.Adjustment;
  return adjusted > 0 ? adjusted : raw;
}

type RttHistory = Pick<Peer, "lastRttUs" | "earlierRttUs">;

export class Vivaldi {
  coordinate = ORIGIN;
  resets = 0;
  readonly #random: Random;
  #residuals: number[] = [];

  constructor(random: Random) {
    this.#random = random;
  }

  ackPayload(): Buffer {
    return withType(PAYLOAD_VERSION, encode(this.coordinate));
  }

  observe(peer: RttHistory, theirs: Coordinate, rttSeconds: number): void {
    if (rttSeconds < 0 || rttSeconds > MAX_RTT) return;
    const rtt = Math.max(TINY, medianRtt(peer, rttSeconds));
    const ours = this.coordinate;
    const miss = rtt - distance(ours, theirs);
    const weight = (GAIN * ours.Error) / Math.max(TINY, ours.Error + theirs.Error);
    const error = Math.min(MAX_ERROR, (weight * Math.abs(miss)) / rtt + ours.Error * (1 - weight));
    const moved = this.#pushed(ours, theirs, weight * miss);

    this.#residuals = [...this.#residuals, rtt - rawDistance(moved, theirs)].slice(-ADJUSTMENT_SAMPLES);
    const adjustment = this.#residuals.reduce((sum, residual) => sum + residual) / (2 * ADJUSTMENT_SAMPLES);
    const adjusted = { ...moved, Error: error, Adjustment: adjustment };
    this.coordinate = this.#pushed(adjusted, ORIGIN, -((distance(adjusted, ORIGIN) / GRAVITY_RANGE) ** 2));

    if (isValid(this.coordinate)) return;
    this.coordinate = ORIGIN;
    this.#residuals = [];
    this.resets++;
  }

  /** `point`, moved `force` seconds away from `from`. */
  #pushed(point: Coordinate, from: Coordinate, force: number): Coordinate {
    const offset = difference(point, from);
    const apart = Math.hypot(...offset);
    const direction = apart > TINY ? offset : offset.map(() => this.#random() - 0.5);
    const scale = force / Math.max(TINY, Math.hypot(...direction));
    const rise = apart > TINY ? (point.Height + from.Height) * scale : 0;
    return {
      ...point,
      Vec: point.Vec.map((value, axis) => value + direction[axis]! * scale),
      Height: Math.max(MIN_HEIGHT, point.Height + rise),
    };
  }
}

/** Serf's `latencyFilter`: the median of a peer's last three, so that one slow ack moves nothing. */
function medianRtt(peer: RttHistory, seconds: number): number {
  const latestUs = Math.round(seconds * 1e6) | 0;
  const samples = [peer.earlierRttUs, peer.lastRttUs, latestUs].filter((us) => us >= 0);
  peer.earlierRttUs = peer.lastRttUs;
  peer.lastRttUs = latestUs;
  return samples.sort((a, b) => a - b)[samples.length >> 1]! / 1e6;
}

function difference(a: Coordinate, b: Coordinate): number[] {
  return a.Vec.map((value, axis) => value - b.Vec[axis]!);
}

function rawDistance(a: Coordinate, b: Coordinate): number {
  return Math.hypot(...difference(a, b)) + a.Height + b.Height;
}

function isValid({ Vec, Error, Adjustment, Height }: Coordinate): boolean {
  return Vec.length === DIMENSIONS && [...Vec, Error, Adjustment, Height].every(Number.isFinite);
}
