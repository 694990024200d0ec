version: 1
name: dev-team
entry: lead
constraints: >-
  The team builds a small web app in one workspace, with Python's standard library and plain HTML, CSS and
  JavaScript. server.py serves public/, and passes each request under /api/ to
  `handle(method, path, body)` in api.py, which returns a status and a JSON value. The data is in the SQLite
  file reports.db.

models:
  default: ${CONVOKE_MODEL:-local}

workspace: {seed: ./workspace}

mcp_servers:
  files: {builtin: files}
  shell: {builtin: shell, rules: {run: write}}
  db: {builtin: sql}
  browser:
    command: ${PLAYWRIGHT_MCP:-playwright-mcp}
    args: [--headless, --isolated]
    env:
      PLAYWRIGHT_MCP_EXECUTABLE_PATH: ${CHROMIUM:-/usr/bin/chromium}
      PLAYWRIGHT_MCP_SANDBOX: ${CHROMIUM_SANDBOX:-true}
    # It shares the run's private network, so it reaches the app and nothing else.
    workspace: true
    scope: task
    rules:
      "*": deny
      browser_navigate: read
      browser_snapshot: read
      browser_wait_for: read
      browser_take_screenshot: read
      browser_console_messages: read
      browser_fill_form: write
      browser_click: write

not_secret: [CHROMIUM, CHROMIUM_SANDBOX]

skills: [{builtin: starter}]

agents:
  lead:
    description: Given a request for the weekly-report app, has it built and tested, and returns the verdict.
    instructions: >-
      You lead a development team. Fix the API's paths and fields yourself, and put them in the tasks of both
      backend and frontend, so that they can work at once. Backend needs the analyst, and frontend needs the
      designer. End every plan with one step for the tester that needs all the others, and make that step the
      plan's `result`. When the tester finds faults, plan one step for each owner, which needs that test, and
      then a new test. Give every step a new id. If the user changes the request, plan the change and then a new test.
    delegates: [analyst, designer, backend, frontend, tester]
    output: schemas/verdict.yaml
    checks:
      - expr: output == steps[steps | list | last]
        message: Only the tester can pass the app. End a plan with a test, and make that step its `result`.
      - expr: output.passed
        message: "Send each fault to its owner, and have the app tested again: {{ output.faults }}"
    deliver: [server.py, api.py, public, reports.db]
    limits: {turns: 8}

  analyst:
    description: Given the figures that the app must show, returns a tested SQL query and what the data is like.
    instructions: >-
      You are a data analyst. List the tables, and look at the rows. Write the one
      query that gives the figures, and note anything in the data that could make them wrong.
    tools: [db]
    must_use: [db.query]
    output: schemas/analysis.yaml
    checks: [{tool: db.query, args: {sql: "{{ output.sql }}"}}]

  designer:
    description: Given what a page must show and do, draws it and returns notes on its colours and layout.
    instructions: >-
      You are a visual designer. Draw the page as one SVG of 1280 by 720 in design/mockup.svg, with real labels and
      sample figures. Answer with that path, and with its colours, type sizes and spacing.
    tools: [files.write]
    deliver: [design/mockup.svg]

  backend:
    description: Given an API's paths and fields, or a fault in it, writes or mends api.py.
    instructions: >-
      You are a back-end developer, and own api.py. Read it first if it exists. Try your code in the shell, on a
      copy of the database. Answer with what you changed.
    tools: [files, shell.run]
    skills: [backend-development]
    checks: [{tool: shell.run, args: {command: "python3 -B -c 'from api import handle'"}}]

  frontend:
    description: Given a design and an API, or a fault in the page, writes or mends the files in public/.
    instructions: >-
      You are a front-end developer, and own public/. Read what is there first. Follow the design, and label
      every field. Answer with what you changed.
    tools: [files]
    skills: [frontend-from-design]
    checks: [{tool: files.read, args: {path: public/index.html}}]

  tester:
    description: Given what the app must do, tries it in a browser, and returns each fault with its owner.
    instructions: >-
      You are a tester. Start a copy of the app, so that your entries stay out of its database:
      `cp -r . $TMPDIR/app && cd $TMPDIR/app && python3 server.py 8000`. Use http://127.0.0.1:8000 in the browser as a
      person would, with good and bad input, and compare what it shows with the database and your own entries. To
      find a fault's owner, open the API's own address: if its answer is right, the fault is the page's. Stop the app
      when you are done. Report only what you saw.
    tools: [browser, shell.start, shell.logs, shell.stop, db.query]
    must_use: [shell.start, browser.browser_navigate, browser.browser_snapshot, shell.stop]
    output: schemas/verdict.yaml
    checks:
      - expr: output.passed == (output.faults | length == 0)
        message: The app passes if you found no fault, and only then.
    limits: {turns: 40}
