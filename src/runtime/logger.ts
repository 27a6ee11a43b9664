export type LogFields = Record<string, unknown>;

/** The part of pino's logger that we use. Users' and peers' text goes in `fields`; tokens and keys go nowhere. */
export interface Logger {
  debug(fields: LogFields, message: string): void;
  info(fields: LogFields, message: string): void;
  warn(fields: LogFields, message: string): void;
  error(fields: LogFields, message: string): void;
}

const ignore = (): void => {};
export const silentLogger: Logger = { debug: ignore, info: ignore, warn: ignore, error: ignore };
