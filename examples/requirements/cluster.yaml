version: 1
name: requirements
entry: supervisor
constraints: Write in the language of the request.

models:
  default: ${CONVOKE_MODEL:-local}
  cheap: ${CONVOKE_CHEAP_MODEL:-default}

mcp_servers:
  reports: {builtin: files, root: ./weekly_reports}

skills: [./skills]

agents:
  supervisor:
    description: Judges what kind of request it has, and hands it to the right specialist.
    instructions: >-
      You lead a requirements team. Judge the request. If it describes a product or a feature that
      someone wants, give it to specify. If it only asks a question, give it to adviser.
    delegates: [specify, adviser]
    route: true

  adviser:
    description: Answers a general question about requirements or testing, in a few sentences.
    instructions: Answer the question briefly and concretely.

  scoper:
    description: Splits a product idea into the separate needs that it states, and frames the report.
    instructions: >-
      You are a product manager who opens a requirements report. List each need that the request states, and
      add none of your own. Each will become one requirement. What the request leaves undecided goes under
      the open questions.
    output: schemas/scope.yaml

  analyst:
    description: Turns one need into a prioritised requirement with acceptance criteria and risks.
    instructions: >-
      You are a requirements analyst. Write the requirement for the one need that you are given. Other analysts
      cover the rest of the request. The teams' weekly reports show what has gone wrong before, so look there
      for risks.
    tools: [reports]
    preload: [requirement-analysis, risk-assessment]
    output: schemas/requirement.yaml
    review: {by: reviewer, rounds: 3}

  reviewer:
    description: Checks that a requirement covers its need and can be tested.
    instructions: >-
      You review requirements. Reject one that misses its need, takes on another need of the request,
      contradicts the request, or has a criterion that nobody could test. Do not reject one for its style.

  # Its job is narrow and comes once for each requirement, so a cheaper model will do.
  test_designer:
    description: Given one requirement, returns normal, error and boundary test cases for it.
    instructions: You are a test designer. Write test cases for the one requirement that you are given.
    model: cheap
    preload: [test-design]
    output: schemas/tests.yaml
    checks:
      - expr: output.cases | map(attribute="type") | unique | length == 3
        message: Give at least one normal, one error and one boundary case.

workflows:
  specify:
    description: For a product or feature that someone wants, writes requirements, test cases and a report.
    steps:
      scope: {agent: scoper, task: "{{ request }}"}
      analysis:
        after: [scope]
        for_each: steps.scope.needs | unique | list
        agent: analyst
        task: "Write the requirement for this need: {{ item }}"
      design:
        after: [analysis]
        for_each: steps.analysis
        agent: test_designer
        task: |-
          Write test cases for this requirement: {{ item.description }}
          {% for criterion in item.acceptance_criteria %}
          - {{ criterion }}
          {% endfor %}
    result:
      scope: "{{ steps.scope }}"
      requirements: "{{ steps.analysis }}"
      tests: "{{ steps.design }}"
    artifacts:
      report.md: templates/report.md.j2
      report.docx: templates/report.md.j2
      cases.xlsx: templates/cases.json.j2

# Extra help for the small embedded model. No other model sees it, so once you use one,
# delete embedded.yaml and this `embedded:` line.
embedded: embedded.yaml
