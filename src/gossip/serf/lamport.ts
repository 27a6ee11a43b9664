const MAX_TIME = 2n ** 64n - 1n;

export class LamportClock {
  time = 1n;

  /** The time to stamp on a message of ours. */
  take(): bigint {
    const { time } = this;
    this.witness(time);
    return time;
  }

  witness(time: bigint): void {
    if (time >= this.time) this.time = time < MAX_TIME ? time + 1n : MAX_TIME;
  }
}
