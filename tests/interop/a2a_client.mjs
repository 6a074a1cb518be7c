// Uses an agent with the JavaScript A2A SDK, over each binding, and prints what came back.
import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";

const { url, token, packages, greeting, change } = JSON.parse(process.argv[2]);
const require = createRequire(`${packages}/`);
const { SendMessageRequest, Task, ListTasksRequest } = require("@a2a-js/sdk");
const sdk = require("@a2a-js/sdk/client");

const options = { serviceParameters: { Authorization: `Bearer ${token}` } };
const request = (text, more = {}) =>
  SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...more },
  });

async function kinds(stream) {
  const seen = [];
  for await (const event of stream) seen.push(event.payload.$case);
  return seen;
}

const results = [];
for (const Transport of [sdk.JsonRpcTransportFactory, sdk.RestTransportFactory]) {
  const client = await new sdk.ClientFactory({ transports: [new Transport()] }).createFromUrl(url);
  const sent = await client.sendMessage(request(greeting), options);
  const streamed = await kinds(client.sendMessageStream(request(greeting), options));
  const got = await client.getTask({ id: sent.id }, options);
  const listed = await client.listTasks(
    ListTasksRequest.fromJSON({ contextId: sent.contextId }),
    options,
  );
  const asking = await client.sendMessage(request(change), options);
  const approved = await client.sendMessage(request("yes", { taskId: asking.id }), options);
  const unwanted = await client.sendMessage(request(change), options);
  const subscription = client.resubscribeTask({ id: unwanted.id }, options);
  await subscription.next();
  const cancelled = await client.cancelTask({ id: unwanted.id }, options);
  const missing = await client.getTask({ id: "none" }, options).catch((error) => error.name);
  results.push({
    tasks: [got, asking, approved, cancelled].map(Task.toJSON),
    listed: listed.tasks.map((task) => task.id),
    streamed,
    subscribed: await kinds(subscription),
    missing,
  });
}
console.log(JSON.stringify(results));
