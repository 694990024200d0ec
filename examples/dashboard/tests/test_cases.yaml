cases:
  - name: revenue leaves refunds out
    input: Show revenue by month and region.
    expect:
      calls: [db.tables, design.read]
      expr:
        - output.rows | map(attribute="value") | map("float") | sum == 12450
        - "'Total' in artifacts['dashboard.html']"
  - name: counts by product
    input: Show how many paid sales each product had in each month.
    expect:
      contains: [Desk, Chair, Lamp]
      expr: ['output.rows | map(attribute="value") | map("float") | sum == 11']
  - name: a period with no sales has no rows
    input: Show revenue by month and region for 2019.
    expect:
      expr: [output.rows | length == 0, "'No data' in artifacts['dashboard.html']"]
