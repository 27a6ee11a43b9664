/** What a terminal or a log reader may take for a line end or an instruction, and JSON leaves as it is. */
const UNSAFE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const BARE_VALUE = /^[\w.:/@+,[\]-]+$/;
const COLOURS: Record<string, number> = { debug: 90, info: 32, warn: 33, error: 31 };

/** Text from a peer or a user, made fit to stand inside one line. */
export function printable(text: string): string {
  return text.replace(UNSAFE, (unsafe) => `\\u${unsafe.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** One of pino's lines, still JSON. */
export function jsonLine(line: string): string {
  return `${printable(line.trimEnd())}\n`;
}

/** One of pino's lines, as `<time> [LEVEL] message: key=value`. */
export function textLine(line: string, colour = false): string {
  const record = JSON.parse(line) as Record<string, unknown> & { "@level": string };
  const { "@timestamp": time, "@level": level, "@message": message, ...fields } = record;
  const pairs = Object.entries(fields).map(
    ([key, value]) =>
      ` ${key}=${typeof value === "string" && BARE_VALUE.test(value) ? value : JSON.stringify(value)}`,
  );
  const label = `[${level.toUpperCase()}]`.padEnd(7);
  const shownLabel = colour ? `\x1b[${COLOURS[level]}m${label}\x1b[0m` : label;
  return `${time} ${shownLabel} ${printable(`${message}${pairs.length > 0 ? ":" : ""}${pairs.join("")}`)}\n`;
}
