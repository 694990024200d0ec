// A TCP proxy on loopback that adds a millisecond to each round trip: `node delay.mjs PORT`. It prints its own port.
import { connect, createServer } from "node:net";

const DELAY_MS = 1;

const server = createServer({ noDelay: true }, (client) => {
  const target = connect({ host: "127.0.0.1", port: Number(process.argv[2]), noDelay: true });
  client.on("data", (chunk) => setTimeout(() => target.write(chunk), DELAY_MS));
  client.on("close", () => target.destroy());
  client.on("error", () => target.destroy());
  target.on("error", () => client.destroy());
  target.pipe(client);
});
server.listen({ host: "127.0.0.1", port: 0 }, () => {
  console.log(/** @type {import("node:net").AddressInfo} */ (server.address()).port);
});
