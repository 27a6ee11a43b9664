import { list, text } from "../../input/shape.js";
import type { NodeCoordinate } from "../../rpc/types.js";
import { float, struct, tenant } from "../messages/bodies.js";
import { forward, readRoute } from "../reads/forward.js";
import { datacenterOf } from "../messages/read-options.js";
import { EMPTY, HttpError } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import { type Api, guarded, usualBody } from "../route.js";
import { unlessEmpty } from "../messages/shapes.js";

const update = struct({
  Datacenter: text,
  Node: text,
  Segment: text,
  Coord: struct({ Vec: list(float), Error: float, Adjustment: float, Height: float }),
  ...tenant,
});

function rowsOf({ Coordinates }: { Coordinates: NodeCoordinate[] | null }, request?: ApiRequest): object[] {
  const segment = request?.query.get("segment");
  return (Coordinates ?? [])
    .filter(({ Segment }) => segment == null || Segment === segment)
    .map(({ Node, Segment, Coord }) => ({ Node, Segment, Coord }));
}

function demandCoordinates({ agent }: Api): void {
  if (agent.settings.disableCoordinates) throw new HttpError(401, "Coordinate support disabled");
}

export const coordinateRoutes = guarded(demandCoordinates, [
  readRoute("/v1/coordinate/datacenters", "Coordinate.ListDatacenters", {
    json: (maps) => maps?.map((map) => ({ ...map, Coordinates: rowsOf(map) })) ?? [],
  }),
  readRoute("/v1/coordinate/nodes", "Coordinate.ListNodes", { json: rowsOf }),
  readRoute("/v1/coordinate/node/*", "Coordinate.Node", {
    args: ({ argument }) => ({ Node: argument }),
    json: (result, request) => unlessEmpty(rowsOf(result, request)),
  }),
  {
    method: "PUT",
    path: "/v1/coordinate/update",
    access: "servers",
    maxBodyBytes: usualBody,
    async handle(api, request) {
      const body = request.body(update);
      // Servers dereference the coordinate without checking for nil, so a missing one must not reach them.
      if (!body.Coord) throw new HttpError(400, "Missing Coord");
      const Datacenter = datacenterOf(request) ?? (body.Datacenter || undefined);
      await forward(api, request, "Coordinate.Update", { ...body, Datacenter });
      return EMPTY;
    },
  },
]);
