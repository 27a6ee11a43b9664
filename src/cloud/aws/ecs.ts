import type { AwsQuery } from "../join-string.js";
import type { Post } from "./api.js";

interface Task {
  desiredStatus?: string;
  tags?: { key: string; value?: string }[];
  attachments?: { details?: { name: string; value: string }[] }[];
}

interface Reply {
  clusterArns?: string[];
  taskArns?: string[];
  tasks?: Task[];
  nextToken?: string;
}

async function call(post: Post, action: string, args: object): Promise<Reply> {
  const headers = {
    "content-type": "application/x-amz-json-1.1",
    "x-amz-target": `AmazonEC2ContainerServiceV20141113.${action}`,
  };
  return JSON.parse(await post(action, headers, JSON.stringify(args)));
}

async function* pagesOf(post: Post, action: string, args: object): AsyncGenerator<Reply> {
  let nextToken: string | undefined;
  do {
    const page = await call(post, action, { ...args, nextToken });
    yield page;
    nextToken = page.nextToken;
  } while (nextToken);
}

async function* clustersOf(post: Post, { cluster }: AwsQuery): AsyncGenerator<string> {
  if (cluster) yield cluster;
  else for await (const page of pagesOf(post, "ListClusters", {})) yield* page.clusterArns ?? [];
}

/** The private addresses of the running tasks that have the tag. Only a task in `awsvpc` mode has one. */
export async function* taskAddresses(post: Post, query: AwsQuery): AsyncGenerator<string> {
  const { family, tagKey, tagValue } = query;
  const isWanted = ({ desiredStatus, tags }: Task): boolean =>
    desiredStatus === "RUNNING" &&
    !!tags?.some(({ key, value = "" }) => key === tagKey && value === tagValue);
  for await (const cluster of clustersOf(post, query)) {
    // A page has at most 100 tasks, which is also the most that DescribeTasks takes.
    for await (const { taskArns } of pagesOf(post, "ListTasks", {
      cluster,
      family,
      desiredStatus: "RUNNING",
    })) {
      if (!taskArns?.length) continue;
      const { tasks = [] } = await call(post, "DescribeTasks", {
        cluster,
        tasks: taskArns,
        include: ["TAGS"],
      });
      yield* tasks.filter(isWanted).flatMap(addressOf);
    }
  }
}

function addressOf({ attachments = [] }: Task): string | never[] {
  const details = attachments.flatMap((attachment) => attachment.details ?? []);
  return details.find(({ name }) => name === "privateIPv4Address")?.value ?? [];
}
