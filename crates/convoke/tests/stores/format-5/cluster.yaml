models:
  default: {provider: openai, model: scripted, base_url: "${MOCK}/v1"}
mcp_servers:
  shop: {command: "${PYTHON}", args: [-IS, shop.py], rules: {pay: write, refund: ask}}
entry: settle
agents:
  clerk: {instructions: Clerk., tools: [shop]}
workflows:
  settle:
    steps:
      order: {tool: shop.get_order, args: {id: A1}}
      money: {needs: [order], agent: clerk, task: "{{ input }}", lock: "{{ input }}"}
    artifacts: {receipt.md: receipt.j2}
