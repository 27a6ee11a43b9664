import pino from "pino";
import type { LogSettings } from "../config/settings.js";
import type { MonitorLevel } from "../http/options.js";
import type { Cancel } from "../runtime/clock.js";
import { Counters } from "../runtime/counters.js";
import { messageOf } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { LineWriter } from "./line-writer.js";
import { jsonLine, textLine } from "./log-format.js";
import { DESCRIPTORS, isTerminal, type StandardStream, writerFor } from "./standard-streams.js";

const LEVELS: MonitorLevel[] = ["debug", "info", "warn", "error"];

interface Sink {
  level: MonitorLevel;
  json: boolean;
  colour?: boolean;
  write(line: string): void;
}

/** One pino logger, feeding the console, a log file and whoever monitors the agent, each at its own level. */
export class Log {
  readonly logger: Logger;
  /** Dropped lines are counted here, from before there is an agent. */
  readonly counters = new Counters();
  readonly #pino: pino.Logger;
  readonly #sinks = new Set<Sink>();
  /** The sinks that follow the configured level. */
  readonly #configured: Sink[] = [];

  static async open({ level, json, file }: LogSettings, stream: StandardStream): Promise<Log> {
    const log = new Log();
    log.#addDestination(stream, writerFor(stream), { level, json, colour: wantsColour(stream) });
    if (file) {
      const { openLogFile } = await import("./log-file.js");
      log.#addDestination("log_file", new LineWriter(await openLogFile(file)), { level, json });
    }
    return log;
  }

  private constructor() {
    // The keys are those of Consul's JSON log, so that what reads one reads the other.
    const options: pino.LoggerOptions = {
      base: undefined,
      messageKey: "@message",
      timestamp: () => `,"@timestamp":"${new Date().toISOString()}"`,
      formatters: { level: (label) => ({ "@level": label }) },
      serializers: { error: messageOf, err: messageOf },
    };
    this.#pino = pino(options, { write: (line) => this.#write(line) });
    this.logger = this.#pino;
  }

  setLevel(level: MonitorLevel): void {
    for (const sink of this.#configured) sink.level = level;
    this.#lowerLevelToSinks();
  }

  subscribe(sink: Sink): Cancel {
    this.#sinks.add(sink);
    this.#lowerLevelToSinks();
    return () => {
      this.#sinks.delete(sink);
      this.#lowerLevelToSinks();
    };
  }

  #addDestination(name: string, writer: LineWriter, format: Omit<Sink, "write">): void {
    const sink = { ...format, write: (line: string) => writer.write(line) };
    this.#configured.push(sink);
    this.subscribe(sink);
    writer.dropped.on((lines) => this.counters.add("log_lines_dropped", lines));
    writer.recovered.on((lines) => this.logger.error({ destination: name, lines }, "log lines were dropped"));
  }

  #lowerLevelToSinks(): void {
    const sinks = [...this.#sinks];
    this.#pino.level = LEVELS.find((level) => sinks.some((sink) => sink.level === level)) ?? "error";
  }

  #write(line: string): void {
    const rank = LEVELS.findIndex((level) => line.startsWith(`{"@level":"${level}"`));
    for (const sink of this.#sinks) {
      if (rank >= LEVELS.indexOf(sink.level))
        sink.write(sink.json ? jsonLine(line) : textLine(line, sink.colour));
    }
  }
}

function wantsColour(stream: StandardStream): boolean {
  return !process.env.NO_COLOR && process.env.TERM !== "dumb" && isTerminal(DESCRIPTORS[stream]);
}
