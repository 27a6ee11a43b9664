import { setTimeout as sleep } from "node:timers/promises";
import { serve } from "./service.mjs";

// The wait stands for a database query.
await serve("stock", () => sleep(20, { inStock: true }));
