# All three targets do the same work. `helper` is addressed only in dry runs, and the others have `approve: changes`.
entry: clerk
mcp_servers:
  files: {builtin: files}
  bank: {url: "${TOOLS_URL}", type: http, rules: {pay: write}}
agents:
  clerk: {instructions: Do what each message asks., tools: [files, bank], approve: changes, limits: {turns: 100}}
  helper: {instructions: Do what each message asks., tools: [files, bank], limits: {turns: 100}}
workflows:
  # A message cannot steer a workflow, so one that arrives during its run waits to be the next turn.
  office:
    approve: changes
    steps:
      work: {agent: helper}
notify:
  - url: ${WEBHOOK_URL}
    secret: ${WEBHOOK_SECRET}
    on: [waiting, failed, completed]
