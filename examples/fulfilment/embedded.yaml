# These keys replace an agent's own while it runs on the embedded model, which needs scripted turns and short lists.
desk:
  must_use: [plan]

clerk:
  must_use: [fulfillment-check, orders.get_order]
  output: schemas/decision-embedded.yaml
