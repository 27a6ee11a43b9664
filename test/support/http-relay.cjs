// Runs inside a test network. Passes each HTTP connection from a Unix socket to the host that it names.
const { connect, createServer } = require("node:net");

createServer((client) => {
  client.on("error", () => {});
  client.once("data", (head) => {
    const [, host, port] = /^host: \[?(.*?)\]?:(\d+)\r$/im.exec(head.toString("latin1"));
    const upstream = connect({ host, port }).on("error", () => client.destroy());
    upstream.write(head);
    client.on("close", () => upstream.destroy());
    client.pipe(upstream).pipe(client);
  });
}).listen(process.argv[2], () => console.log("listening"));
