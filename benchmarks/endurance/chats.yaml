entry: assistant
mcp_servers:
  files: {builtin: files}
  shop: {url: "${TOOLS_URL}", type: http}
agents:
  assistant: {instructions: Help the person., tools: [files, shop]}
