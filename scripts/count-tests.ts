// Adds up Vitest's JSON reports.
import { readFileSync } from "node:fs";

const reports = process.argv.slice(2).map((path) => JSON.parse(readFileSync(path, "utf8")));
const total = (field: string): number => reports.reduce((sum, report) => sum + report[field], 0);
const skipped = total("numPendingTests") + total("numTodoTests");
console.log(
  `${total("numPassedTests")} passed, ${total("numFailedTests")} failed${skipped ? `, ${skipped} skipped` : ""}`,
);
