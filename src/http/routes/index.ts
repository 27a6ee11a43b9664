import type { Route } from "../route.js";
import { aclRoutes } from "./acl.js";
import { aclManagementRoutes } from "./acl-management.js";
import { agentRoutes } from "./agent.js";
import { autopilotRoutes } from "./autopilot.js";
import { catalogRoutes } from "./catalog.js";
import { checkRoutes } from "./checks.js";
import { coordinateRoutes } from "./coordinate.js";
import { eventRoutes } from "./event.js";
import { healthRoutes } from "./health.js";
import { kvRoutes } from "./kv.js";
import { operatorRoutes } from "./operator.js";
import { queryRoutes } from "./query.js";
import { serviceRoutes } from "./services.js";
import { sessionRoutes } from "./session.js";
import { snapshotRoutes } from "./snapshot.js";
import { telemetryRoutes } from "./telemetry.js";
import { txnRoutes } from "./txn.js";

export const ROUTES: readonly Route[] = [
  ...agentRoutes,
  ...serviceRoutes,
  ...checkRoutes,
  ...telemetryRoutes,
  ...eventRoutes,
  ...aclRoutes,
  ...aclManagementRoutes,
  ...catalogRoutes,
  ...healthRoutes,
  ...kvRoutes,
  ...sessionRoutes,
  ...txnRoutes,
  ...queryRoutes,
  ...coordinateRoutes,
  ...operatorRoutes,
  ...autopilotRoutes,
  ...snapshotRoutes,
];
