# These keys replace an agent's own while it runs on the embedded model, which needs scripted turns and a fixed form
# for its answer. It gets one passage, since it would sum up all of several. It answers English questions, and writes
# no reports.
researcher:
  instructions: >-
    Search the handbook with the user's question. Then finish with the id of the passage, and with the answer to the
    question in one short sentence.
  tools: [handbook.search]
  must_use: [{tool: handbook.search, args: {limit: 1}}, finish]
  output:
    type: object
    required: [passage, answer]
    properties:
      passage: {type: string, pattern: '^p[0-9a-f]{6}$'}
      answer: {type: string, pattern: '^[^{}"\n]{1,240}$'}
