version: 1
name: dashboard
entry: build
constraints: >-
  A dashboard is one HTML page drawn from the rows of one query. Each row has `period` (text, such as 2026-01),
  `series` (text) and `value` (a number).

models:
  default: ${CONVOKE_MODEL:-local}

workspace: {seed: ./data}

mcp_servers:
  db: {builtin: sql, max_rows: 1000}
  design: {builtin: files, root: ./design}
  browser:
    command: ${PLAYWRIGHT_MCP:-playwright-mcp}
    args: [--headless, --isolated, --blocked-origins, "*", --image-responses, only]
    env:
      PLAYWRIGHT_MCP_EXECUTABLE_PATH: ${CHROMIUM:-/usr/bin/chromium}
      PLAYWRIGHT_MCP_SANDBOX: ${CHROMIUM_SANDBOX:-true}
    scope: run
    rules: {browser_navigate: read, browser_evaluate: read}

not_secret: [CHROMIUM, CHROMIUM_SANDBOX]

agents:
  analyst:
    description: Given a question about the shop or an attached CSV file, returns the SQL query that answers it.
    instructions: >-
      You are a data analyst. List the tables and their columns, and look at the rows. If a file is attached,
      the question is about that file's table.
      Write one query, and say in a sentence what it counts and what it leaves out.
    tools: [db]
    output:
      type: object
      required: [sql, meaning]
      properties: {sql: {type: string}, meaning: {type: string}}
    checks: [{tool: db.query, args: {sql: "{{ output.sql }}"}}]

  frontend:
    description: Given a dashboard's subject, returns its page, built to the design.
    instructions: >-
      You are a front-end developer. Find the design with your tools, and follow it. Write one whole HTML page
      that declares UTF-8 and loads nothing from elsewhere. Start its script with `const rows = __ROWS__;`, where
      the rows will be put, and work out every figure from them.
    tools: [design]
    output:
      type: object
      required: [html]
      properties: {html: {type: string}}
    checks: [{expr: "'__ROWS__' in output.html", message: "The script must have `const rows = __ROWS__;`."}]

  reviewer:
    description: Judges a dashboard against the request, the database and the design.
    instructions: >-
      You review dashboards. Work the figures out with queries of your own, and read the design. If the rows are
      wrong or cut short, send the fault to `data`. If the rows are right and the page shows them wrongly, has
      an error or departs from the design, send it to `ui`.
    tools: [db, design]
    must_use: [db.query]

workflows:
  build:
    description: Given a question about the shop or an attached CSV file, returns a reviewed dashboard page that answers it.
    steps:
      data: {agent: analyst, task: "{{ input }}"}
      ui: {agent: frontend, task: "{{ input }}"}
      query: {needs: [data], tool: db.query, args: {sql: "{{ steps.data.sql }}"}}
      page:
        needs: [query, ui]
        agent: render
        args: {html: "{{ steps.ui.html | replace('__ROWS__', steps.query.rows | tojson) }}"}
      review:
        needs: [data, query, page]
        agent: reviewer
        task: Judge this dashboard. `page` is what a browser showed.
        redo: {steps: [data, ui], rounds: 3}
    result:
      meaning: "{{ steps.data.meaning }}"
      sql: "{{ steps.data.sql }}"
      rows: "{{ steps.query.rows }}"
      picture: "{{ steps.page.picture }}"

  render:
    description: Opens a page in a browser, and returns its text, its errors and a picture of it.
    input: {type: object, required: [html], properties: {html: {type: string}}}
    steps:
      clear: {tool: browser.browser_navigate, args: {url: "about:blank"}}
      draw:
        needs: [clear]
        tool: browser.browser_evaluate
        args: {function: "() => { document.write({{ input.html | tojson }}); document.close(); }"}
      text: {needs: [draw], tool: browser.browser_snapshot}
      console: {needs: [text], tool: browser.browser_console_messages, args: {level: error}}
      picture: {needs: [console], tool: browser.browser_take_screenshot, args: {fullPage: true, scale: css}}
    result:
      text: "{{ steps.text }}"
      console: "{{ steps.console }}"
      picture: {name: dashboard.png, file: "{{ steps.picture.file }}", media_type: "{{ steps.picture.media_type }}"}
    artifacts: {dashboard.html: templates/page.j2}
