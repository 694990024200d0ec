# The patterns give each English sentence its opening, without which a small model copies its prompt, and allow
# no second one, in which it rambles. A sentence in another script, such as Chinese, may open in any way.
type: object
required: [id, description, priority, risks, acceptance_criteria]
properties:
  id: {type: string, pattern: "^R[1-9][0-9]?$"}
  description: {type: string, pattern: '^(The system shall |[^\x00-~])([^.]|\.[^ .}]|\. [^A-Z]){4,200}\.?$'}
  priority: {type: string, enum: [P0, P1, P2]}
  risks:
    type: array
    minItems: 1
    maxItems: 2
    items: {type: string, pattern: '^(The system might |[^\x00-~])([^.]|\.[^ .}]|\. [^A-Z]){4,200}\.?$'}
  acceptance_criteria:
    type: array
    minItems: 1
    maxItems: 2
    items: {type: string, pattern: '^(When a user |[^\x00-~])([^.]|\.[^ .}]|\. [^A-Z]){4,200}\.?$'}
