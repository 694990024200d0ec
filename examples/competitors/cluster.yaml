version: 1
name: competitors
entry: compare

models:
  default: ${CONVOKE_MODEL:-local}

mcp_servers:
  # `localhost` is for the sample sites. Take it out once you watch real ones.
  web: {builtin: web, allow: [localhost, "*"], timeout: 20s}
  shell: {builtin: shell, root: ./work, rules: {run_script: read, run: deny}}
  data: {builtin: files, root: ./data, write: true, rules: {write: write}}

skills: [{builtin: starter}]

agents:
  analyst:
    description: Given a competitor's page, returns its name, positioning, audience, features and pricing.
    instructions: You analyse one competitor's website.
    isolated: true
    tools: [web.fetch]
    preload: [website-analysis]
    checks:
      - grounded: >-
          ([output.site.name, output.site.positioning, output.site.audience] + output.site.features + output.site.pricing)
          | map(attribute="evidence") | select | list
        message: Copy each piece of evidence from the page, word for word.
      - script: website-analysis/scripts/validate.py
    review: {by: reviewer, rounds: 3}
    limits: {turns: 8}

  reviewer:
    description: Compares an analysis with the page that it came from, and sends back unsupported claims.
    instructions: >-
      You review the analysis of a web page. Approve it if the page supports its claims.
      Reject it only if it claims something that the page does not say, and name that claim.
    isolated: true

  archiver:
    description: Given the findings on several competitors, writes the comparison's and the slides' takeaways.
    instructions: >-
      You write up a comparison of competitors. Give the few takeaways that matter most on how they differ, and
      name the competitors in each. Use only the findings that you are given.
    isolated: true
    output: schemas/summary.yaml

workflows:
  compare:
    description: Analyses competitors' sites side by side, and writes a comparison, a chart and slides.
    input:
      type: object
      additionalProperties: false
      properties:
        sites: {type: array, minItems: 1, items: {type: string}, description: "URLs, or paths under base_url"}
        base_url: {type: string}
        language: {type: string, description: "Of the reports. Default: English"}
    steps:
      watchlist: {tool: data.read, args: {path: watchlist.json}}
      sites:
        needs: [watchlist]
        for_each: input.sites | default(steps.watchlist.sites)
        agent: study
        args:
          url: "{{ item if '://' in item else input.base_url | default(steps.watchlist.base_url) | trim('/') ~ '/' ~ item }}"
          language: "{{ input.language | default('English') }}"
      summary:
        after: [sites]
        when: steps.sites | selectattr("site") | list
        agent: archiver
        task: |-
          {% for site in steps.sites | map(attribute="site") | select %}
          {{ site.name.value }}: {{ site.positioning.value }}
          - Audience: {{ site.audience.value }}
          - Features: {{ site.features | map(attribute="value") | join("; ") }}
          - Pricing: {{ site.pricing | map(attribute="value") | join("; ") }}
          {% endfor %}
          Write the takeaways, in {{ input.language | default('English') }}.
      save:
        needs: [sites, summary]
        tool: data.write
        args: {path: findings.json, content: "{{ steps.sites | tojson(indent=2) }}"}
    result:
      sites: "{{ steps.sites }}"
      takeaways: "{{ steps.summary.takeaways if steps.summary else [] }}"
      labels: "{{ steps.summary.labels | default({}) if steps.summary else {} }}"
    checks:
      - expr: output.sites | selectattr("site") | list
        message: "No site could be analysed. {{ output.sites[0].url }}: {{ output.sites[0].problem }}"
    artifacts:
      comparison.md: templates/comparison.md.j2
      chart.png: templates/chart.json.j2
      slides.md: templates/slides.md.j2
      slides.pptx: templates/slides.md.j2

  # A site that fails is an answer here, so that the others still make a report.
  study:
    description: Given one URL, returns the checked analysis of that site, or why there is none.
    input: {type: object, required: [url], properties: {url: {type: string}, language: {type: string}}}
    steps:
      page: {tool: web.fetch, args: {url: "{{ input.url }}"}, on_failure: continue}
      analysis:
        needs: [page]
        agent: analyst
        task: Analyse the page of {{ input.url }}, whose text follows, in {{ input.language | default('English') }}.
        on_failure: continue
    result:
      url: "{{ input.url }}"
      site: "{{ steps.analysis.site if steps.analysis else none }}"
      problem: >-
        {{ "Could not be read: " ~ errors.page.message if errors.page
        else "Could not be analysed: " ~ errors.analysis.message if errors.analysis
        else none }}

triggers:
  weekly: {cron: "0 9 * * MON", timezone: UTC, input: {}}

# Extra help for the small embedded model. No other model sees it, so once you use one,
# delete embedded.yaml and this `embedded:` line.
embedded: embedded.yaml
