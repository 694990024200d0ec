type: object
required: [cases]
properties:
  cases:
    type: array
    items:
      type: object
      required: [type, action, expected]
      properties:
        type: {type: string, enum: [normal, error, boundary]}
        action: {type: string, description: "What the tester does, with concrete data."}
        expected: {type: string, description: What the tester then sees.}
