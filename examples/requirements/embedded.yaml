# These keys replace an agent's own while it runs on the embedded model, which needs short instructions, scripted
# turns and narrow schemas. The patterns give each sentence its opening, without which it copies its prompt, and
# allow no second sentence, in which it rambles.
supervisor:
  must_use: [plan]

scoper:
  instructions: >-
    List each thing that the request says the product must do, in order. Copy each from the request, and start
    with its verb. For "a shop that sells books and ships them", list "sells books" and "ships books".
  output:
    type: object
    required: [needs]
    properties:
      needs:
        type: array
        minItems: 1
        maxItems: 12
        # One phrase with no comma in it: two to twelve words, or a script without spaces.
        items: {type: string, pattern: "^([A-Za-z0-9]{1,14}( [A-Za-z0-9'./-]{1,16}){1,11}|[A-Za-z0-9 ]{0,12}[^ -~][^,;，；。]{1,40})$"}

# Shown the whole request, it restates all of it. So this agent and the next two see only their own task.
# Given a weekly report, it writes about that instead.
analyst:
  instructions: >-
    You are a requirements analyst. Write one requirement for the need that you are given, in the need's own
    words. P0 is essential, P1 is important, P2 can wait. An acceptance criterion says what a user does, and what
    the user then sees. A risk says what could go wrong with that need.
  isolated: true
  tools: []
  preload: []
  must_use: [finish]
  output:
    type: object
    required: [description, priority, acceptance_criteria, risks]
    properties:
      description: {type: string, pattern: '^The system shall ([^.]|\.[^ .}]|\. [^A-Z]){4,200}\.?$'}
      priority: {type: string, enum: [P0, P1, P2]}
      acceptance_criteria:
        type: array
        minItems: 1
        maxItems: 1
        items: {type: string, pattern: '^When a user ([^.]|\.[^ .}]|\. [^A-Z]){4,200}\.?$'}
      risks:
        type: array
        minItems: 1
        maxItems: 2
        items: {type: string, pattern: '^The system might ([^.]|\.[^ .}]|\. [^A-Z]){4,200}\.?$'}

reviewer:
  instructions: >-
    You review requirements. Approve one if it is about the need in its task. Reject it only if it is about
    something else, and say so.
  isolated: true
  must_use: [finish]

test_designer:
  instructions: >-
    You are a test designer. Write three different cases for the one requirement that you are given. The normal
    case uses valid data. The error case uses invalid data, and expects an error message. The boundary case uses
    empty data or the largest allowed.
  isolated: true
  preload: []
  must_use: [finish]
  output:
    type: object
    required: [cases]
    properties:
      cases:
        type: array
        minItems: 3
        maxItems: 3
        prefixItems:
          - type: object
            required: [type, action, expected]
            properties:
              type: {enum: [normal]}
              action: &action {type: string, pattern: '^The tester [a-z][A-Za-z0-9 ,''-]{4,160}\.?$'}
              expected: &expected {type: string, pattern: '^The system [a-z][A-Za-z0-9 ,''-]{4,160}\.?$'}
          - type: object
            required: [type, action, expected]
            properties: {type: {enum: [error]}, action: *action, expected: *expected}
          - type: object
            required: [type, action, expected]
            properties: {type: {enum: [boundary]}, action: *action, expected: *expected}
