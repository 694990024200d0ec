# These keys replace an agent's own while it runs on the embedded model, which needs scripted turns and a fixed form
# for its answer. It gets one passage, since it would sum up all of several. It answers English questions, and writes
# no reports.
researcher:
  instructions: >-
    Search the handbook with the user's question. Then answer only that question, in one short sentence, from the
    passage. End with the passage's id in square brackets.
  tools: [handbook.search]
  must_use: [{tool: handbook.search, args: {limit: 1}}, finish]
  output: {type: string, pattern: '^[A-Z][^\[\]\n"]{10,240} \[p[0-9a-f]{6}\]$'}
