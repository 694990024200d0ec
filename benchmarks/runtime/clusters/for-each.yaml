# One tool call for each item, as many at once as the default limit allows.
mcp_servers:
  t: {command: node, args: ["${TOOLS}", "${TALLY}"], rules: {echo: read}}
workflows:
  each:
    input: {type: object, required: [texts], properties: {texts: {type: array, items: {type: string}}}}
    steps:
      echoes: {for_each: input.texts, tool: t.echo, args: {text: "{{ item }}"}}
limits: {tasks: 1_000_000}
