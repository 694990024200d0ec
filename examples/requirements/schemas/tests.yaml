# The patterns do the same job as in requirement.yaml.
type: object
required: [requirement, normal, error, boundary]
properties:
  requirement: {type: string, pattern: "^R[1-9][0-9]?$"}
  normal:
    type: object
    required: [action_with_valid_data, expected]
    properties:
      action_with_valid_data: &action
        type: string
        pattern: '^(The tester |[^\x00-~])([^.]|\.[^ .}]|\. [^A-Z]){4,180}\.?$'
      expected: &expected
        type: string
        pattern: '^(The system |[^\x00-~])([^.]|\.[^ .}]|\. [^A-Z]){4,180}\.?$'
  error:
    type: object
    required: [action_with_invalid_data, expected]
    properties: {action_with_invalid_data: *action, expected: *expected}
  boundary:
    type: object
    required: [action_at_the_limit, expected]
    properties: {action_at_the_limit: *action, expected: *expected}
