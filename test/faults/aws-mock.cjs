// EC2, ECS, STS and the metadata services on one loopback port. It prints each request as a line of JSON.
const { createHash, createHmac } = require("node:crypto");
const { createServer } = require("node:http");

const [port, serverIp] = process.argv.slice(2);
const DEAD_IP = "127.0.0.99";
const credentialsOf = (source) => ({
  AccessKeyId: source,
  SecretAccessKey: `s3cr3t-${source}`,
  Token: `s3cr3t-session-${source}`,
  Expiration: "2099-01-01T00:00:00Z",
});

/** The key and region of a request whose signature is right for that key's secret. */
function signerOf({ method, url, headers }, body) {
  const [, key, scope, names, signature] =
    /Credential=(\w+)\/(\S+), SignedHeaders=(\S+), Signature=(\w+)/.exec(headers.authorization) ?? [];
  if (!key) return undefined;
  const hash = (text) => createHash("sha256").update(text).digest("hex");
  const lines = names.split(";").map((name) => `${name}:${headers[name]}\n`);
  const canonical = [method, url, "", lines.join(""), names, hash(body)].join("\n");
  const signed = ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hash(canonical)].join("\n");
  const expected = [...scope.split("/"), signed].reduce(
    (secret, part) => createHmac("sha256", secret).update(part).digest(),
    `AWS4s3cr3t-${key}`,
  );
  const [, region, service] = scope.split("/");
  const token = headers["x-amz-security-token"];
  return expected.toString("hex") === signature ? { key, region, service, token } : undefined;
}

function describeInstances(form) {
  const instance = (privateIp, publicIp) => `<item>
    <privateIpAddress>${privateIp}</privateIpAddress>${publicIp ? `<ipAddress>${publicIp}</ipAddress>` : ""}
    <networkInterfaceSet><item>
      <ipv6AddressesSet>${publicIp ? "<item><ipv6Address>::1</ipv6Address></item>" : ""}</ipv6AddressesSet>
    </item></networkInterfaceSet></item>`;
  const reserved = (items) =>
    `<reservationSet><item><instancesSet>${items}</instancesSet></item></reservationSet>`;
  const filters = [1, 2].map((n) => `${form.get(`Filter.${n}.Name`)}=${form.get(`Filter.${n}.Value.1`)}`);
  let page = "<reservationSet/>";
  if (filters.join() === "tag:role=consul & co,instance-state-name=running") {
    page = form.get("NextToken")
      ? reserved(instance(serverIp, "127.0.0.77"))
      : `${reserved(instance(DEAD_IP) + instance(DEAD_IP))}<nextToken>a+b=</nextToken>`;
  }
  return `<?xml version="1.0" encoding="UTF-8"?>
    <DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">${page}</DescribeInstancesResponse>`;
}

const task = (value, ip) => ({
  desiredStatus: "RUNNING",
  tags: [{ key: "role", value }],
  attachments: [
    {
      details: [
        { name: "subnetId", value: "a" },
        { name: "privateIPv4Address", value: ip },
      ],
    },
  ],
});
const TASKS = { web: task("web", DEAD_IP), server: task("consul & co", serverIp) };
const ECS = {
  ListClusters: ({ nextToken }) =>
    nextToken ? { clusterArns: ["main"] } : { clusterArns: ["empty"], nextToken: "2" },
  ListTasks: ({ cluster }) => ({ taskArns: cluster === "main" ? Object.keys(TASKS) : [] }),
  DescribeTasks: ({ tasks, include }) => ({
    tasks: include?.includes("TAGS") ? tasks.map((arn) => TASKS[arn]) : [],
  }),
};

function assumeRole() {
  const { AccessKeyId, SecretAccessKey, Token, Expiration } = credentialsOf("web");
  const fields = Object.entries({ AccessKeyId, SecretAccessKey, SessionToken: Token, Expiration });
  return `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
    ${fields.map(([name, value]) => `<${name}>${value}</${name}>`).join("")}
    </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`;
}

const METADATA = {
  "/latest/api/token": "imds-token",
  "/latest/meta-data/placement/region": "eu-north-1",
  "/latest/meta-data/iam/security-credentials/": "role",
  "/latest/meta-data/iam/security-credentials/role": credentialsOf("instance"),
  "/container/credentials": credentialsOf("container"),
  "/container/task": { TaskARN: "arn:aws:ecs:ap-south-1:000000000000:task/main/0" },
};

function answer(request, body) {
  const { url, headers } = request;
  if (url.startsWith("/latest/meta-data/") && headers["x-aws-ec2-metadata-token"] !== "imds-token")
    return [401, ""];
  if (url in METADATA) return [200, METADATA[url]];
  const form = new URLSearchParams(body);
  if (form.get("WebIdentityToken") === "a.web.identity") return [200, assumeRole()];
  const signer = signerOf(request, body);
  // AWS too repeats the request that it would have signed.
  if (!signer)
    return [403, `<Error><Code>AuthFailure</Code><Message>${JSON.stringify(headers)}</Message></Error>`];
  const action =
    form.get("Action") ?? headers["x-amz-target"].replace("AmazonEC2ContainerServiceV20141113.", "");
  console.log(JSON.stringify({ action, ...signer, body }));
  return [200, action === "DescribeInstances" ? describeInstances(form) : ECS[action](JSON.parse(body))];
}

createServer(async (request, response) => {
  const [status, body] = answer(request, Buffer.concat(await request.toArray()).toString());
  response.writeHead(status).end(typeof body === "string" ? body : JSON.stringify(body));
}).listen(Number(port), "127.0.0.1", () => console.log("listening"));
