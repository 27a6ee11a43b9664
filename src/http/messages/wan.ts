import type * as Go from "../../rpc/types.js";

/** The fields of catalog, health and prepared query replies that hold addresses. */
interface Addressed {
  Nodes?: (Go.Node | Go.ServiceHealth)[] | null;
  ServiceNodes?: Go.ServiceNode[] | null;
  NodeServices?: {
    Node: Go.Node | null;
    Services: Go.NodeService[] | Record<string, Go.NodeService> | null;
  } | null;
}

function node<T extends Go.Node | Go.ServiceNode>(row: T): T {
  return { ...row, Address: row.TaggedAddresses?.wan ?? row.Address };
}

function service(entry: Go.NodeService): Go.NodeService {
  const wan = entry.TaggedAddresses?.wan;
  return { ...entry, Address: wan?.Address ?? entry.Address, Port: wan?.Port || entry.Port };
}

function serviceNode(row: Go.ServiceNode): Go.ServiceNode {
  const wan = row.ServiceTaggedAddresses?.wan;
  return {
    ...node(row),
    ServiceAddress: wan?.Address ?? row.ServiceAddress,
    ServicePort: wan?.Port || row.ServicePort,
  };
}

/** `translate_wan_addrs`: a copy of another datacenter's reply, with the addresses that can be reached from here. */
export function atWanAddresses(reply: Addressed): Addressed {
  const { Nodes, ServiceNodes, NodeServices } = reply;
  if (ServiceNodes) return { ...reply, ServiceNodes: ServiceNodes.map(serviceNode) };
  if (Nodes) {
    const rows = Nodes.map((row) =>
      "Service" in row ? { ...row, Node: node(row.Node), Service: service(row.Service) } : node(row),
    );
    return { ...reply, Nodes: rows };
  }
  if (!NodeServices?.Node) return reply;
  const listed = NodeServices.Services;
  const Services = Array.isArray(listed)
    ? listed.map(service)
    : listed && Object.fromEntries(Object.entries(listed).map(([id, entry]) => [id, service(entry)]));
  return { ...reply, NodeServices: { Node: node(NodeServices.Node), Services } };
}
