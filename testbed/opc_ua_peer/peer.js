// An OPC UA PubSub publisher of two variables:  node peer.js BROKER_URL FIELD_MASK
// Each line on its input sets one:  NAME VALUE STATUS
// It has an address space but no OPC UA server, so it listens on no port.
const { AddressSpace, AttributeIds, StatusCodes, generateAddressSpace, nodesets } = require("node-opcua");
const pubsub = require("node-opcua-pubsub-expander");
const { installPubSub } = require("node-opcua-pubsub-server");

const NAMES = ["Flow", "Level"];
const [url, fieldMask] = process.argv.slice(2);

async function main() {
  const addressSpace = AddressSpace.create();
  await generateAddressSpace(addressSpace, [nodesets.standard]);
  const namespace = addressSpace.registerNamespace("urn:pump");
  const variables = {};
  const set = (name, value, status) =>
    variables[name].setValueFromSource({ dataType: "Double", value }, StatusCodes[status]);
  for (const name of NAMES) {
    variables[name] = namespace.addVariable({ browseName: name, dataType: "Double" });
    set(name, 1, "Good");
  }
  const dataSet = {
    name: "tank",
    dataSetMetaData: { fields: NAMES.map((name) => ({ name, builtInType: 11, dataType: "i=11" })) },
    dataSetSource: new pubsub.PublishedDataItemsDataType({
      publishedData: NAMES.map((name) => ({
        attributeId: AttributeIds.Value,
        publishedVariable: variables[name].nodeId,
        samplingIntervalHint: 50,
      })),
    }),
  };
  const header = pubsub.JsonDataSetMessageContentMask;
  const network = pubsub.JsonNetworkMessageContentMask;
  const transportSettings = {
    queueName: "opcua/json/data/pump1/fast",
    requestedDeliveryGuarantee: pubsub.BrokerTransportQualityOfService.AtMostOnce,
  };
  const writer = {
    name: "tank",
    dataSetName: "tank",
    dataSetWriterId: 1,
    enabled: true,
    dataSetFieldContentMask: Number(fieldMask),
    messageSettings: { dataSetMessageContentMask: header.DataSetWriterId | header.Timestamp | header.Status },
    transportSettings,
  };
  const group = {
    name: "fast",
    enabled: true,
    publishingInterval: 200,
    dataSetWriters: [writer],
    messageSettings: {
      networkMessageContentMask: network.NetworkMessageHeader | network.DataSetMessageHeader,
    },
    transportSettings,
  };
  const connection = new pubsub.MyMqttJsonPubSubConnectionDataType({
    name: "pump1",
    enabled: true,
    transportProfileUri: pubsub.Transport.MQTT_JSON,
    address: { url },
    writerGroups: [group],
    readerGroups: [],
  });
  const engine = { addressSpace, serverCapabilities: { serverProfileArray: [] }, registerShutdownTask() {} };
  const server = { engine, on() {}, once() {} };
  await installPubSub(server, { configuration: { connections: [connection], publishedDataSets: [dataSet] } });
  require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
    const [name, value, status] = line.split(" ");
    set(name, Number(value), status);
  });
}

main();
