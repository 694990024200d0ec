cases:
  - name: an idea becomes traceable requirements
    input: We want an app that scans receipts and exports expenses to a spreadsheet.
    expect:
      contains: [receipt, spreadsheet]
      calls: [reports]
      expr:
        - output.requirements | length >= 2
        - output.tests | length == output.requirements | length
        - "'| T2.3 |' in artifacts['report.md']"

  - name: a question gets an answer and no report
    input: What is a boundary test?
    expect:
      schema: {type: string}
      never_calls: [reports]
      expr: [artifacts | length == 0]
