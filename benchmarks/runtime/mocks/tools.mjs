// An MCP server on stdio with one tool, `echo`: `node tools.mjs TALLY`. Each call adds a byte to the file TALLY.
import { openSync, writeSync } from "node:fs";

/** @typedef {{protocolVersion?: string, name?: string, arguments?: {text?: unknown}}} Params */

const VERSIONS = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const ECHO = {
  name: "echo",
  description: "Return the text.",
  inputSchema: { type: "object", properties: { text: { type: "string" } }, required: ["text"] },
};
const tally = openSync(process.argv[2], "a");

/** @param {string} method @param {Params} params @returns {{result: object} | {error: object}} */
function answer(method, { protocolVersion: asked = "", name, arguments: args }) {
  switch (method) {
    case "initialize": {
      const protocolVersion = VERSIONS.includes(asked) ? asked : VERSIONS[0];
      const serverInfo = { name: "bench-tools", version: "1.0.0" };
      return { result: { protocolVersion, capabilities: { tools: {} }, serverInfo } };
    }
    case "ping":
      return { result: {} };
    case "tools/list":
      return { result: { tools: [ECHO] } };
    case "tools/call":
      if (name !== "echo" || typeof args?.text !== "string") return { error: { code: -32602, message: "Not an echo" } };
      writeSync(tally, ".");
      return { result: { content: [{ type: "text", text: args.text }] } };
    default:
      return { error: { code: -32601, message: "Method not found" } };
  }
}

let unread = "";
process.stdin.setEncoding("utf8").on("data", (chunk) => {
  const lines = (unread + chunk).split("\n");
  unread = lines.pop() ?? "";
  let replies = "";
  for (const line of lines.filter(Boolean)) {
    const { id, method, params } = JSON.parse(line);
    if (id !== undefined) replies += `${JSON.stringify({ jsonrpc: "2.0", id, ...answer(method, params ?? {}) })}\n`;
  }
  if (replies) process.stdout.write(replies);
});
