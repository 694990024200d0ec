# A planner with two delegates and one skill.
entry: lead
skills: [./skills]
agents:
  lead: {instructions: You are a helpful assistant., delegates: [researcher, writer], skills: [release-notes]}
  researcher:
    description: Given a question, returns the facts that answer it.
    instructions: Find the facts.
  writer:
    description: Given facts and an audience, returns a short text.
    instructions: Write the text.
