cases:
  - name: the analyst leaves drafts out
    to: analyst
    input: Total hours for each project, counting only finished reports.
    expect:
      calls: [db.query]
      expr: ["'is_draft' in output.sql"]
  - name: builds the app and tests it in a browser
    input: >-
      Build a weekly-report app: a form to send a report, and a table of the hours on each project. Drafts do not
      count.
    expect:
      calls: [files.write, browser.browser_navigate, browser.browser_click]
      expr: [output.passed, "'public/index.html' in artifacts"]
  - name: the tester does not pass what was never built
    to: tester
    input: The page must have a button named Export as PDF.
    expect:
      contains: [frontend]
      expr: [not output.passed]
