import type { CheckDefinition } from "../catalog/definitions.js";

/** `consul maint` and other clients recognise maintenance by these IDs. */
export function maintenanceCheckId(serviceId: string): string {
  return serviceId ? `_service_maintenance:${serviceId}` : "_node_maintenance";
}

/** A check that stays critical, for a service or, with an empty ID, for the node. */
export function maintenanceCheck(serviceId: string, reason?: string, token?: string): CheckDefinition {
  const subject = serviceId ? "service" : "node";
  return {
    id: maintenanceCheckId(serviceId),
    name: serviceId ? "Service Maintenance Mode" : "Node Maintenance Mode",
    notes:
      reason ||
      `Maintenance mode is enabled for this ${subject}, but no reason was provided. This is a default message.`,
    serviceId,
    token,
    probe: { kind: "maintenance" },
  };
}
