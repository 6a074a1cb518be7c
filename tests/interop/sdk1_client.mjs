// Makes the given calls with the 1.x TypeScript SDK, and prints a line for each server.
import { createRequire } from "node:module";

const { servers, calls, packages } = JSON.parse(process.argv[2]);
const require = createRequire(`${packages}/`);
const sdk = (name) => require(`@modelcontextprotocol/sdk/client/${name}.js`);

function transport(server) {
  if (Array.isArray(server)) {
    const [command, ...args] = server;
    return new (sdk("stdio").StdioClientTransport)({ command, args, env: process.env });
  }
  return server.endsWith("/sse")
    ? new (sdk("sse").SSEClientTransport)(new URL(server))
    : new (sdk("streamableHttp").StreamableHTTPClientTransport)(new URL(server));
}

for (const server of servers) {
  const client = new (sdk("index").Client)({ name: "sdk1", version: "1" });
  await client.connect(transport(server));
  // From here on, the SDK checks each result against its tool's output schema, if it has one.
  const { tools } = await client.listTools();
  const results = [];
  for (const [name, values] of calls) {
    results.push(await client.callTool({ name, arguments: values }));
  }
  const { contents } = await client.readResource({ uri: "db://schema" });
  const { prompts } = await client.listPrompts();
  console.log(JSON.stringify({ tools, results, contents, prompts }));
  await client.close();
}
