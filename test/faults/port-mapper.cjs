// Maps port 8301 of an IP to another of its ports, as a container runtime's proxy does. SIGHUP resets every
// connection towards the target, and SIGUSR2 closes each in good order. With "transparent", a connection keeps its
// source port, so that the target takes the proxy for a mere middlebox.
const { createSocket } = require("node:dgram");
const { connect, createServer } = require("node:net");

const [host, port, mode] = process.argv.slice(2);
const upstreams = new Set();

const udp = createSocket("udp4").on("message", (packet) => udp.send(packet, Number(port), host));
const tcp = createServer((client) => {
  const source = mode === "transparent" ? { localAddress: "127.0.0.9", localPort: client.remotePort } : {};
  const upstream = connect({ host, port: Number(port), ...source });
  upstreams.add(upstream);
  client.pipe(upstream).pipe(client);
  client.on("error", () => upstream.resetAndDestroy());
  upstream.on("error", () => {});
  upstream.on("close", () => {
    upstreams.delete(upstream);
    client.end();
  });
});

process.on("SIGHUP", () => upstreams.forEach((socket) => socket.resetAndDestroy()));
process.on("SIGUSR2", () => upstreams.forEach((socket) => socket.destroy()));
udp.bind(8301, host, () => tcp.listen(8301, host, () => console.log("listening")));
