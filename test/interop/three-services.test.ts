import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/lib/paths.js";
import { Traffic } from "../../scripts/lib/traffic.js";
import { embed } from "../library/embed.js";
import { defer, eventually, nameAt, newIp, spawnProcess, startServer } from "../support/index.js";

const SERVICES = ["stock", "orders", "shop"];

test(
  "no request fails through a rolling deploy, a kill -9 and a maintenance",
  { timeout: 240_000 },
  async () => {
    const server = await startServer();
    const start = (service: string) => {
      const ip = newIp();
      const node = nameAt(service, ip);
      const args = [join(ROOT, `examples/three-services/${service}.mjs`), server.address];
      return {
        service,
        node,
        process: spawnProcess(process.execPath, args, { env: { HOST: ip, NODE_NAME: node } }),
      };
    };
    const isListed = async ({ service, node }) => (await server.passing(service)).includes(node);
    const first = SERVICES.flatMap((service) => [start(service), start(service)]);
    for (const copy of first) await copy.process.whileRunning(() => isListed(copy));

    const { fetch } = await embed({ join: server.address });
    const traffic = new Traffic(() => fetch("http://shop.service.consul/items/7"), 6);
    defer(() => traffic.stop());
    const until = async (holds: () => unknown) => {
      await eventually(() => traffic.failures.length > 0 || holds());
      expect(traffic.failures).toEqual([]);
    };
    const getsRequests = ({ node }, before = traffic.answeredBy(node)) =>
      until(() => traffic.answeredBy(node) > before + 5);
    const moreAnswers = (count: number, before = traffic.answered) =>
      until(() => traffic.answered > before + count);
    for (const copy of first) await getsRequests(copy);

    // The deploy replaces every process, one of each service at a time.
    const current = await Promise.all(
      SERVICES.map(async (service) => {
        const replacements = [];
        for (const old of first.filter((copy) => copy.service === service)) {
          replacements.push(start(service));
          await getsRequests(replacements.at(-1));
          expect(await old.process.stop()).toMatchObject({ code: 0, stderr: "" });
        }
        return replacements;
      }),
    );
    const [[stock], [orders], [shop]] = current;

    stock.process.signal("SIGUSR2");
    await until(async () => !(await isListed(stock)));
    await moreAnswers(50);
    const inMaintenance = traffic.answeredBy(stock.node);
    await moreAnswers(100);
    expect(traffic.answeredBy(stock.node)).toBe(inMaintenance);
    stock.process.signal("SIGUSR2");
    await getsRequests(stock);

    const victims = [stock, orders, shop];
    await Promise.all(victims.map((victim) => victim.process.kill()));
    for (const victim of victims) await until(async () => !(await isListed(victim)));
    await moreAnswers(50);
    await traffic.stop();
    expect(traffic.failures).toEqual([]);
  },
);
