# One agent with one tool, as each peer has.
#
# The peers call `echo` without asking, and call it again after a crash. Convoke's rule for that is `read`.
# `turn-write` makes it a `write`, which is never repeated, and `waiting` makes it `ask`.
mcp_servers:
  t: {command: node, args: ["${TOOLS}", "${TALLY}"], rules: {echo: "${RULE:-read}"}}
agents:
  bench: {instructions: You are a helpful assistant., tools: [t]}
limits: {turns: 100_000, tokens: 1_000_000_000}
server: {workers: "${WORKERS:-256}", rate: 1000000/s}
