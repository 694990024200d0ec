version: 1
name: fulfilment
entry: desk

models:
  default: ${CONVOKE_MODEL:-local}

mcp_servers:
  orders: {command: "${PYTHON:-python3}", args: [-B, servers/orders.py]}
  inventory: {command: "${PYTHON:-python3}", args: [-B, servers/inventory.py]}

skills: [./skills]

agents:
  desk:
    description: Takes a request in free text, and returns the decision on the order that it names.
    instructions: >-
      You are the order desk. If the request names an order, give that order's id to fulfil.
      If it names no order, give it to helpdesk.
    delegates: [fulfil, helpdesk]
    route: true

  helpdesk:
    description: For a request with no order id in it, asks for one.
    instructions: You can only check and ship orders. In one sentence, ask the customer for the id of their order.

  # The same procedure as the workflow below, left to a model. `by_skill` ships what it passes.
  clerk:
    description: Follows the fulfillment-check skill for the order in a request, and returns the decision.
    instructions: You are an order clerk. Decide whether the order in the request can be shipped.
    tools: [orders, inventory]
    skills: [fulfillment-check]
    output: schemas/decision.yaml
    checks:
      - expr: >-
          calls | selectattr("tool", "eq", "orders.get_order") | map(attribute="result")
          | selectattr("order_id", "eq", output.order_id) | selectattr("status", "eq", output.status) | list
        message: Give the order's id and status as get_order returned them.
      - expr: >-
          output.status != "paid"
          or not (calls | selectattr("tool", "eq", "orders.get_order") | map(attribute="result")
          | selectattr("order_id", "eq", output.order_id) | first).items
          | reject("in", calls | map(attribute="args") | list) | list
        message: Check the stock of every item, with its quantity.
      - expr: >-
          output.missing | unique | sort == calls | selectattr("tool", "eq", "inventory.check_stock")
          | map(attribute="result") | rejectattr("enough") | map(attribute="sku") | unique | sort
        message: >-
          Under missing, list the SKUs that there are not enough of, and no others:
          {{ calls | selectattr("tool", "eq", "inventory.check_stock") | map(attribute="result")
          | rejectattr("enough") | map(attribute="sku") | list }}
      - expr: (output.decision == "order_not_found") == (output.status == "not_found")
        message: The decision is order_not_found when the status is not_found, and only then.
      - expr: (output.decision == "payment_pending") == (output.status == "unpaid")
        message: The decision is payment_pending when the status is unpaid, and only then.
      - expr: (output.decision == "could_not_fulfill") == (output.missing | length > 0)
        message: List SKUs under missing when the decision is could_not_fulfill, and only then.
    limits: {turns: 8}

  warehouse:
    description: Given an order's id and items, has them picked and returns the ticket.
    a2a: ${WAREHOUSE_URL:-http://127.0.0.1:8701}
    token: ${WAREHOUSE_TOKEN:-}
    approve: true

workflows:
  fulfil:
    description: For a request with an order id in it, checks that order's payment and stock, and ships it.
    input: schemas/order.yaml
    output: schemas/decision.yaml
    steps:
      order:
        tool: orders.get_order
        args: {order_id: "{{ input.order_id }}"}
        checks:
          # A model must not make up an id that happens to be someone's order.
          - expr: request | string | upper | mentions(input.order_id)
            message: The request does not name order {{ input.order_id }}. Give the order's whole id.
      stock:
        needs: [order]
        when: steps.order.status == "paid"
        for_each: steps.order.items
        tool: inventory.check_stock
        args: {sku: "{{ item.sku }}", quantity: "{{ item.quantity }}"}
      ship:
        after: [order, stock]
        when: states.stock == "completed" and steps.stock | rejectattr("enough") | list | length == 0
        agent: warehouse
        args: {order_id: "{{ input.order_id }}", items: "{{ steps.order.items }}"}
    result:
      order_id: "{{ input.order_id }}"
      status: "{{ steps.order.status }}"
      missing: "{{ (steps.stock or []) | rejectattr('enough') | map(attribute='sku') | list }}"
      decision: >-
        {{ "order_not_found" if steps.order.status == "not_found"
        else "payment_pending" if steps.order.status == "unpaid"
        else "fulfillment_ok" if states.ship == "completed"
        else "could_not_fulfill" }}
      shipment: "{{ steps.ship }}"

  # The clerk's decision has passed its checks before anything is shipped.
  by_skill:
    description: Has the clerk decide on the order in a request, and ships it if it can be.
    steps:
      decide: {agent: clerk, task: "{{ input }}"}
      order:
        needs: [decide]
        when: steps.decide.decision == "fulfillment_ok"
        tool: orders.get_order
        args: {order_id: "{{ steps.decide.order_id }}"}
      ship:
        needs: [order]
        agent: warehouse
        args: {order_id: "{{ steps.decide.order_id }}", items: "{{ steps.order.items }}"}
    result: "{{ steps.decide }}"

# Extra help for the small embedded model. No other model sees it, so once you use one,
# delete embedded.yaml and this `embedded:` line.
embedded: embedded.yaml
