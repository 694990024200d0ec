version: 1
name: knowledge
entry: researcher
constraints: Write in the language of the request.

models:
  default: ${CONVOKE_MODEL:-local}

# `local` downloads a 470 MB model once. `none` searches by words alone, and so only within one language.
embeddings: ${CONVOKE_EMBEDDINGS:-local}

mcp_servers:
  handbook: {builtin: knowledge, root: ./handbook}

agents:
  researcher:
    description: Answers questions from the company handbook, with sources.
    instructions: >-
      You answer colleagues' questions from the company handbook, briefly. The handbook is partly in English and
      partly in Chinese, so if a search finds nothing, try the other language. If you are asked for a report or a
      document, research it first, and then give the writer your findings with their citations.
    tools: [handbook]
    delegates: [writer]
    checks: [cited]

  writer:
    description: Given findings with their citations, writes a Word report, which the user receives.
    instructions: >-
      You write a report from the findings and passages that you are given, and add nothing to them. Answer with the
      report alone, in Markdown: a title, a short summary, and a section for each topic. Put figures in tables.
    checks: [cited]
    artifacts: {report.docx: templates/report.md.j2}

# Extra help for the small embedded model. No other model sees it, so once you use one,
# delete embedded.yaml and this `embedded:` line.
embedded: embedded.yaml
