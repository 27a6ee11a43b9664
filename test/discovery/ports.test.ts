import { expect, test } from "vitest";
import { serviceHealthJson, serviceNodeJson } from "../../src/http/messages/shapes.js";
import { instanceOf } from "../../src/library/engine/views.js";
import { instance, serveDns } from "../dns/fake-agent.js";

// As Consul 1.22 stores a service with several ports.
const Ports = [
  { Name: "admin", Port: 9090, Default: false },
  { Name: "http", Port: 8080, Default: true },
];
const health = instance("n1", "127.0.9.1", { Port: 0, Ports });

test("a service with named ports has its default one in the library, HTTP and SRV records", async () => {
  expect(instanceOf(health)).toMatchObject({ port: 8080, ports: { admin: 9090, http: 8080 } });
  expect(serviceHealthJson(health).Service).toMatchObject({ Port: 8080, Ports });
  expect(serviceNodeJson({ ServicePort: 0, ServicePorts: Ports })).toMatchObject({
    ServicePort: 8080,
    ServicePorts: Ports,
  });
  const dns = await serveDns(() => ({ Nodes: [health] }));
  expect((await dns.ask("web.service.consul", "SRV")).answers[0]).toContain("8080");
});
