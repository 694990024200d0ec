# The starter library's cases on the embedded model:
#
#   convoke skill test -f benchmarks/starter-library.yaml --min-pass-rate 0
#
# The limits cut short a model that repeats itself. Such a case counts as failed.
models:
  default: {model: "${CONVOKE_MODEL:-local}", max_tokens: 600}
skills: [{builtin: starter}]
agents:
  idle: {instructions: "A cluster needs an agent, and `skill test` brings its own."}
limits: {turns: 6}
