version: 1
name: starter
entry: writer

models:
  # `local` is the small embedded model, for trying things out. For real work, set CONVOKE_MODEL
  # or write the model here as provider/model, with a provider such as openai, anthropic, deepseek or qwen.
  default: ${CONVOKE_MODEL:-local}

constraints: Answer in the language of the request.

agents:
  writer:
    description: Given a question or a writing task, returns a short, direct answer.
    instructions: Do what the request asks. Be brief and concrete, and say so if you are unsure.
