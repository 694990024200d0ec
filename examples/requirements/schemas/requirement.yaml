type: object
required: [description, priority, acceptance_criteria, risks]
properties:
  description: {type: string}
  priority: {type: string, enum: [P0, P1, P2]}
  acceptance_criteria: {type: array, minItems: 1, items: {type: string}}
  assumptions:
    type: array
    description: Each figure or rule that you chose, because the request does not give it.
    items: {type: string}
  risks: {type: array, items: {type: string}}
