# This adds to the skill's own schema. A model writes the fields in this order, and a small one needs short lists.
type: object
properties:
  site:
    type: object
    properties:
      name: {}
      positioning: {}
      audience: {}
      features: {maxItems: 5}
      pricing: {maxItems: 4}
      gaps: {maxItems: 2}
