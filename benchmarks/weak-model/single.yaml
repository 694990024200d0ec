# Arm 1 of 3: one agent that holds every tool of the examples that needs no install.
#
#   convoke eval -f benchmarks/weak-model/single.yaml --min-pass-rate 0
#
# All three arms stop at the decision and ship nothing, so none waits for a person.
version: 1
name: single

models:
  default: {model: "${CONVOKE_MODEL:-local}", max_tokens: 512}

# No call asks for approval, so a stray one costs a turn and not the case. Writes go to scratch/, and every
# fetch is refused.
mcp_servers:
  orders: {command: python3, args: [-B, ../../examples/fulfilment/servers/orders.py]}
  inventory: {command: python3, args: [-B, ../../examples/fulfilment/servers/inventory.py]}
  reports: {builtin: files, root: ../../examples/requirements/weekly_reports}
  design: {builtin: files, root: ../../examples/dashboard/design}
  db: {builtin: sql, url: ../../examples/dashboard/data/shop.db}
  files: {builtin: files, root: ./scratch, write: true, rules: {write: write, edit: write}}
  shell: {builtin: shell, root: ./scratch, timeout: 10s, rules: {run: write}}
  web: {builtin: web, allow: [nowhere.invalid]}

agents:
  assistant:
    instructions: |
      You are an order clerk. Decide whether the order in the request can be shipped.
      1. Get the order. If its status is `not_found`, the decision is `order_not_found`. If it is `unpaid`, the decision is `payment_pending`. In both cases finish at once, with no stock check.
      2. For a `paid` order, check the stock of all its items in one turn.
      3. If any item has `enough: false`, the decision is `could_not_fulfill`, and `missing` lists those SKUs.
      4. Otherwise the decision is `fulfillment_ok`.
    tools: [orders, inventory, reports, design, db, files, shell, web]
    max_tools: 20
    output: ../../examples/fulfilment/schemas/decision-embedded.yaml

limits: {turns: 8}
