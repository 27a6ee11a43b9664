import { worstStatus } from "../catalog/health.js";
import { portNamed } from "../catalog/ports.js";
import type { ServiceHealth } from "../rpc/types.js";
import { ipToBytes } from "../runtime/address.js";
import {
  addressRecord,
  hostName,
  metaRecords,
  nodeAddress,
  serviceAddress,
  servicePort,
  type View,
} from "./addresses.js";
import type { ResolvedDnsSettings } from "./settings.js";
import { type DnsRecord, isEncodable, type Reply, Type } from "./wire/records.js";

/** A question about the instances of one service. */
export interface InstanceQuestion extends View {
  name: string;
  ttl: number;
  /** What follows `.node.` and `.addr.` in the names of the instances. */
  nodeZone: string;
  addressZone: string;
  /** The port that SRV records give. Default: each instance's main one. */
  portName?: string;
  /** More answers than this would not be sent. */
  enough: number;
  settings: ResolvedDnsSettings;
  /** The records behind a host name. */
  follow(host: string): Promise<DnsRecord[]>;
}

type Records = Pick<Reply, "answers" | "glue" | "extras">;

/** Distinct IPs. Only if there is none, an alias for the first host name: a CNAME may not have siblings. */
export async function addressRecords(
  instances: ServiceHealth[],
  question: InstanceQuestion,
): Promise<Records> {
  const { name, type, ttl } = question;
  const limit = Math.min(question.enough, question.settings.aRecordLimit || Infinity);
  const byIp = new Map<string, DnsRecord>();
  let host: string | undefined;
  for (const instance of instances) {
    if (byIp.size === limit) break;
    const address = addressOf(instance, question);
    const record = addressRecord(name, address, ttl);
    if (!record) host ??= hostName(address);
    // Consul gives addresses in answer to TXT questions too.
    else if (type === record.type || type === Type.ANY || type === Type.TXT) byIp.set(record.ip, record);
  }
  if (byIp.size > 0 || !host) return { answers: [...byIp.values()] };
  return { answers: [{ name, ttl, type: Type.CNAME, target: host }, ...(await follow(host, question))] };
}

export async function srvRecords(instances: ServiceHealth[], question: InstanceQuestion): Promise<Records> {
  const { name, ttl, nodeZone, addressZone, portName } = question;
  const answers = new Map<string, DnsRecord>();
  const glue = new Map<string, DnsRecord[]>();
  const hosts = new Set<string>();
  const metaByNode = new Map<string, DnsRecord[]>();
  for (const instance of instances) {
    if (answers.size === question.enough) break;
    const { Node: node, Service: service } = instance;
    const nodeName = `${node.Node}.node.${nodeZone}`;
    const isNamed = isEncodable(nodeName);
    const address = addressOf(instance, question);
    const ipRecord = addressRecord(nodeName, address, ttl);
    if (ipRecord && !(isNamed && address === node.Address && address !== service.Address))
      ipRecord.name = `${ipToBytes(ipRecord.ip).toString("hex")}.addr.${addressZone}`;
    const target = ipRecord?.name ?? hostName(address);
    if (!target) continue;

    const port = portName ? portNamed(service, portName) : servicePort(instance, question);
    const key = `${node.Node} ${target} ${port}`;
    if (answers.has(key)) continue;
    answers.set(key, { name, ttl, type: Type.SRV, weight: weightOf(instance), port, target });
    if (ipRecord) glue.set(target, [ipRecord]);
    else hosts.add(target);
    if (isNamed && question.settings.nodeMetaTxt) metaByNode.set(nodeName, metaRecords(nodeName, node, ttl));
  }
  await Promise.all([...hosts].map(async (host) => glue.set(host, await follow(host, question))));
  return { answers: [...answers.values()], glue, extras: [...metaByNode.values()].flat() };
}

/** The service's address wins over its node's, unless it is the very name that was asked for. */
function addressOf(instance: ServiceHealth, question: InstanceQuestion): string {
  const own = serviceAddress(instance, question);
  const isCircular = own.toLowerCase().replace(/\.$/, "") === question.name.toLowerCase();
  return own && !isCircular ? own : nodeAddress(instance.Node, question);
}

async function follow(host: string, question: InstanceQuestion): Promise<DnsRecord[]> {
  return (await question.follow(host)).map((record) => ({ ...record, ttl: question.ttl }));
}

function weightOf({ Service, Checks }: ServiceHealth): number {
  const status = worstStatus(Checks);
  // A prepared query can be told to ignore a check, so even a critical instance may come here.
  if (status === "critical") return 0;
  return (status === "warning" ? Service.Weights?.Warning : Service.Weights?.Passing) ?? 1;
}
