import { afterAll, aroundEach } from "vitest";
import { cleanUpFile, withCleanup } from "./cleanup.js";

aroundEach(withCleanup);
afterAll(cleanUpFile);

// When the runner is killed, its workers must go too, so that their children do.
process.once("disconnect", () => process.kill(process.pid, "SIGKILL"));
