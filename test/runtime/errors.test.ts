import { expect, test } from "vitest";
import { TsagentError } from "../../src/runtime/errors.js";

test("an error from another copy of the class is a TsagentError, but not of a subclass", () => {
  class Special extends TsagentError {}
  const foreign = Object.assign(new Error(), { [Symbol.for("tsagent.error")]: true });
  expect(foreign instanceof TsagentError).toBe(true);
  expect(foreign instanceof Special).toBe(false);
  expect(new Special("INTERNAL", "") instanceof Special).toBe(true);
});
