# Arm 2 of 3: a lead that plans the work for three specialists.
#
#   convoke eval -f benchmarks/weak-model/planned.yaml --min-pass-rate 0 --parallel 1
version: 1
name: planned
entry: lead

models:
  default: {model: "${CONVOKE_MODEL:-local}", max_tokens: 512}

mcp_servers:
  orders: {command: python3, args: [-B, ../../examples/fulfilment/servers/orders.py]}
  inventory: {command: python3, args: [-B, ../../examples/fulfilment/servers/inventory.py]}

agents:
  lead:
    instructions: >-
      You lead an order team. Decide whether the order in the request can be shipped. Plan three steps:
      order_clerk looks the order up; stock_keeper needs that step; decider needs both. The decider's step is
      the result.
    delegates: [order_clerk, stock_keeper, decider]
    must_use: [plan]
    output: ../../examples/fulfilment/schemas/decision-embedded.yaml

  order_clerk:
    description: Given a request that names an order, returns that order's status and items.
    instructions: Look the order up. Report only what the tool returned.
    tools: [orders]
    must_use: [orders.get_order, finish]
    output:
      type: object
      required: [order_id, status, items]
      properties:
        order_id: {type: string}
        status: {enum: [paid, unpaid, not_found]}
        items:
          type: array
          maxItems: 8
          items:
            type: object
            required: [sku, quantity]
            properties: {sku: {type: string}, quantity: {type: integer}}
    checks: [{grounded: output}]

  stock_keeper:
    description: Given an order's status and items, returns the SKUs that there are not enough of.
    instructions: >-
      If the order is paid, check the stock of all its items in one turn, and list those with `enough: false`.
      If it is not paid, check nothing and list nothing.
    tools: [inventory]
    output:
      type: object
      required: [missing]
      properties:
        missing: {type: array, maxItems: 8, items: {type: string, pattern: "^SKU-[A-Z0-9]{1,8}$"}}
    checks: [{grounded: output.missing}]

  decider:
    description: Given an order's status and its missing SKUs, returns the decision.
    instructions: >-
      If the order's status is `not_found`, the decision is `order_not_found`. If it is `unpaid`, the decision
      is `payment_pending`. If it is `paid` and any SKU is missing, the decision is `could_not_fulfill`.
      Otherwise it is `fulfillment_ok`.
    must_use: [finish]
    output: ../../examples/fulfilment/schemas/decision-embedded.yaml

# Each agent needs two turns at most. Past a third, this model only repeats itself.
limits: {turns: 3, tasks: 12}
