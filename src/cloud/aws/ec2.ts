import { parseXML } from "@aws-sdk/xml-builder";
import type { AwsQuery } from "../join-string.js";
import type { Post } from "./api.js";

/** EC2's XML writes a list as repeated `item` elements. An empty one is parsed as "". */
type Items<Item> = { item?: Item | Item[] } | undefined;

interface Instance {
  privateIpAddress?: string;
  ipAddress?: string;
  networkInterfaceSet: Items<{ ipv6AddressesSet: Items<{ ipv6Address: string }> }>;
}

interface Page {
  reservationSet: Items<{ instancesSet: Items<Instance> }>;
  nextToken?: string;
}

const HEADERS = { "content-type": "application/x-www-form-urlencoded" };

function itemsOf<Item>(list: Items<Item>): Item[] {
  return [list?.item ?? []].flat() as Item[];
}

const ADDRESSES: Record<AwsQuery["addressType"], (instance: Instance) => string | string[]> = {
  private_v4: (instance) => instance.privateIpAddress || [],
  public_v4: (instance) => instance.ipAddress || [],
  public_v6: (instance) =>
    itemsOf(instance.networkInterfaceSet)
      .flatMap((card) => itemsOf(card.ipv6AddressesSet))
      .map((entry) => entry.ipv6Address),
};

/** The addresses of the running instances that have the tag. */
export async function* instanceAddresses(post: Post, query: AwsQuery): AsyncGenerator<string> {
  const form = new URLSearchParams({
    Action: "DescribeInstances",
    Version: "2016-11-15",
    "Filter.1.Name": `tag:${query.tagKey}`,
    "Filter.1.Value.1": query.tagValue,
    "Filter.2.Name": "instance-state-name",
    "Filter.2.Value.1": "running",
  });
  for (;;) {
    const xml = await post("DescribeInstances", HEADERS, form.toString());
    const page: Page = parseXML(xml).DescribeInstancesResponse;
    const instances = itemsOf(page.reservationSet).flatMap(({ instancesSet }) => itemsOf(instancesSet));
    yield* instances.flatMap(ADDRESSES[query.addressType]);
    if (!page.nextToken) return;
    form.set("NextToken", page.nextToken);
  }
}
