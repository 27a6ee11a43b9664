import { describe } from "vitest";
import { TSAGENT_BIN } from "../../scripts/lib/paths.js";
import { inheritanceTests } from "./inheritance.js";

describe.concurrent("the command of run", () => inheritanceTests(TSAGENT_BIN));
