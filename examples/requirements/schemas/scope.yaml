type: object
required: [title, summary, needs, open_questions, labels]
properties:
  title: {type: string, description: "The report's title, which names the product."}
  summary: {type: string, description: "Who the product is for and what it does for them, in two or three sentences."}
  needs:
    type: array
    description: Each need as a short phrase, in the request's order.
    minItems: 1
    items: {type: string}
  open_questions:
    type: array
    description: What the people who asked must still decide.
    items: {type: string}
  labels:
    type: object
    description: The report's headings, each translated into the language of the request.
    required: [summary, requirements, id, need, priority, acceptance_criteria, assumptions, risks, test_cases,
      case_type, action, expected_result, normal, error, boundary, open_questions]
    properties:
      summary: &text {type: string}
      requirements: *text
      id: *text
      need: *text
      priority: *text
      acceptance_criteria: *text
      assumptions: *text
      risks: *text
      test_cases: *text
      case_type: *text
      action: *text
      expected_result: *text
      normal: *text
      error: *text
      boundary: *text
      open_questions: *text
