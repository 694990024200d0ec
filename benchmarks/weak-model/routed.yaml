# Arm 3 of 3: the fulfilment example's desk and workflow, without the step that ships.
#
#   convoke eval -f benchmarks/weak-model/routed.yaml --min-pass-rate 0
version: 1
name: routed
entry: desk

models:
  default: {model: "${CONVOKE_MODEL:-local}", max_tokens: 512}

mcp_servers:
  orders: {command: python3, args: [-B, ../../examples/fulfilment/servers/orders.py]}
  inventory: {command: python3, args: [-B, ../../examples/fulfilment/servers/inventory.py]}

agents:
  desk:
    description: Takes a request in free text, and returns the decision on the order that it names.
    instructions: >-
      You are the order desk. If the request names an order, give that order's id to fulfil.
      If it names no order, give it to helpdesk.
    delegates: [fulfil, helpdesk]
    route: true
    must_use: [plan]

  helpdesk:
    description: For a request with no order id in it, asks for one.
    instructions: You can only check and ship orders. In one sentence, ask the customer for the id of their order.

workflows:
  fulfil:
    description: For a request with an order id in it, checks that order's payment and stock, and ships it.
    input: ../../examples/fulfilment/schemas/order.yaml
    output: ../../examples/fulfilment/schemas/decision-embedded.yaml
    steps:
      order:
        tool: orders.get_order
        args: {order_id: "{{ input.order_id }}"}
        checks:
          - expr: request | string | upper | mentions(input.order_id)
            message: The request does not name order {{ input.order_id }}. Give the order's whole id.
      stock:
        needs: [order]
        when: steps.order.status == "paid"
        for_each: steps.order.items
        tool: inventory.check_stock
        args: {sku: "{{ item.sku }}", quantity: "{{ item.quantity }}"}
    result:
      order_id: "{{ input.order_id }}"
      status: "{{ steps.order.status }}"
      missing: "{{ (steps.stock or []) | rejectattr('enough') | map(attribute='sku') | list }}"
      decision: >-
        {{ "order_not_found" if steps.order.status == "not_found"
        else "payment_pending" if steps.order.status == "unpaid"
        else "could_not_fulfill" if steps.stock | rejectattr("enough") | list
        else "fulfillment_ok" }}

limits: {turns: 8}
