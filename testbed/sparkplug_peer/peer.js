// Eclipse Tahu's Sparkplug client, driven by lines of JSON: node peer.js URL GROUP NODE FILTER
//
// A line in is a method of the client and its arguments. A line out is something that happened.
const { createInterface } = require("node:readline");
const { newClient } = require("sparkplug-client");

const [serverUrl, groupId, edgeNode, filter] = process.argv.slice(2);
const client = newClient({
  serverUrl, groupId, edgeNode, clientId: `peer-${edgeNode}`, username: null, password: null,
  keepalive: 60,
});
const plain = (_, value) => (value && value.toNumber ? value.toNumber() : value);
const say = (event) => console.log(JSON.stringify(event, plain));

client.on("birth", () => client.subscribeTopic(filter, { qos: 1 }, () => say({ topic: "ready" })));
client.on("ncmd", (payload) => say({ topic: "ncmd", ...payload }));
client.on("dcmd", (_, payload) => say({ topic: "dcmd", ...payload }));
client.on("message", (topic, payload) => say({ topic, ...payload }));

const calls = {
  command: (topic, payload) => client.client.publish(topic, Buffer.from(client.encodePayload(payload))),
  skipNumber: () => client.incrementSeqNum(),
};
createInterface({ input: process.stdin })
  .on("line", (line) => {
    const [method, ...values] = JSON.parse(line);
    (calls[method] || client[method]).apply(client, values);
  })
  .on("close", () => process.exit());
