# The facts come before the decision, because a model writes the fields in this order.
type: object
required: [order_id, status, missing, decision]
properties:
  order_id: {type: string}
  status: {enum: [paid, unpaid, not_found]}
  missing: {type: array, items: {type: string}, description: The SKUs that there are not enough of.}
  decision: {enum: [fulfillment_ok, could_not_fulfill, payment_pending, order_not_found]}
