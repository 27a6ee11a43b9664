import { expect, test } from "vitest";
import { TsagentError } from "../../src/runtime/errors.js";
import { explain, phrase, setting, SettingError } from "../../src/runtime/setting-error.js";

test("an error from another copy of the class is a TsagentError, but not of a subclass", () => {
  class Special extends TsagentError {}
  const foreign = Object.assign(new Error(), { [Symbol.for("tsagent.error")]: true });
  expect(foreign instanceof TsagentError).toBe(true);
  expect(foreign instanceof Special).toBe(false);
  expect(new Special("INTERNAL", "") instanceof Special).toBe(true);
});

test("a front end spells the settings in a message, also in a wrapped one, and leaves users' text alone", () => {
  const inner = new SettingError(
    "NAME_CONFLICT",
    phrase`${"a --node"} is taken: change ${setting("node_name")}`,
  );
  const outer = new SettingError(inner.code, phrase`attempt ${0} failed: ${inner}`);
  expect(outer.message).toBe("attempt 0 failed: a --node is taken: change node_name");
  expect(explain(outer, (key) => `<${key}>`)).toBe("attempt 0 failed: a --node is taken: change <node_name>");
});
