# As decision.yaml, with a list that the embedded model cannot go on with for ever.
type: object
required: [order_id, status, missing, decision]
properties:
  order_id: {type: string}
  status: {enum: [paid, unpaid, not_found]}
  missing: {type: array, maxItems: 8, items: {type: string, pattern: "^SKU-[A-Z0-9]{1,8}$"}}
  decision: {enum: [fulfillment_ok, could_not_fulfill, payment_pending, order_not_found]}
