# These keys replace an agent's own while it runs on the embedded model, which needs scripted turns and short lists.
analyst:
  instructions: You analyse one competitor's website. Give at most five features and four plans.
  must_use: [finish]
  # This adds to the skill's own schema. The model writes the fields in this order.
  output:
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

reviewer:
  must_use: [finish]

archiver:
  instructions: >-
    You write up a comparison of competitors. Give up to three takeaways on how they differ, each one
    sentence that names a competitor. Use only the findings that you are given.
  must_use: [finish]
  output:
    type: object
    required: [takeaways]
    properties:
      takeaways: {type: array, minItems: 1, maxItems: 3, items: {type: string, minLength: 10, maxLength: 240}}
