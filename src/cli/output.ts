import { printable } from "./log-format.js";

/** Resolves once the text is out, so that the process may end. A reader that has gone away is no fault. */
export function print(text: string, stream: NodeJS.WriteStream = process.stdout): Promise<void> {
  if (stream.listenerCount("error") === 0) stream.on("error", () => {});
  return new Promise((resolve) => stream.write(`${text}\n`, () => resolve()));
}

/** Aligned columns. Cells may hold peers' text. */
export function table(rows: string[][]): string {
  const cells = rows.map((row) => row.map(printable));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), 0),
  );
  const lines = cells.map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  "));
  return lines.map((line) => line.trimEnd()).join("\n");
}

export function printJson(value: unknown): Promise<void> {
  return print(JSON.stringify(value, null, 2).split("\n").map(printable).join("\n"));
}
