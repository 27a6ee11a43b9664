import { fstatSync } from "node:fs";
import pino from "pino";
import type { LogSettings } from "../config/settings.js";
import type { MonitorLevel } from "../http/options.js";
import type { Cancel } from "../runtime/clock.js";
import { messageOf } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { jsonLine, textLine } from "./log-format.js";

const LEVELS: MonitorLevel[] = ["debug", "info", "warn", "error"];
const DESCRIPTORS = { stdout: 1, stderr: 2 };

export type LogStream = keyof typeof DESCRIPTORS;

interface Sink {
  level: MonitorLevel;
  json: boolean;
  colour?: boolean;
  write(line: string): void;
}

/** One pino logger, feeding the console, a log file and whoever monitors the agent, each at its own level. */
export class Log {
  readonly logger: Logger;
  readonly #pino: pino.Logger;
  readonly #sinks = new Set<Sink>();
  /** The sinks that follow the configured level. */
  readonly #configured: Sink[] = [];

  static async open({ level, json, file }: LogSettings, stream: LogStream): Promise<Log> {
    const log = new Log();
    const fd = DESCRIPTORS[stream];
    // A log that cannot be written is no reason to leave the pool.
    const output = pino.destination({ fd, sync: true, maxLength: 1 << 20 }).on("error", () => {});
    log.#configured.push({ level, json, colour: wantsColour(fd), write: (line) => output.write(line) });
    if (file) log.#configured.push({ level, json, write: (await import("./log-file.js")).openLogFile(file) });
    for (const sink of log.#configured) log.subscribe(sink);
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
    this.logger = this.#pino = pino(options, { write: (line) => this.#write(line) });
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

function wantsColour(fd: number): boolean {
  if (process.env.NO_COLOR || process.env.TERM === "dumb") return false;
  return fstatSync(fd).isCharacterDevice() && process.getBuiltinModule("node:tty").isatty(fd);
}
