cases:
  - name: a policy in a Word file
    input: How many days of paid sick leave do I get each year?
    expect:
      contains: ["12", leave-policy.docx]

  - name: a page of the intranet
    input: How soon must I report a lost laptop?
    expect:
      contains: [2 hours, security.html]

  - name: a Markdown file
    input: How many days a week may I work from home?
    expect:
      contains: [2 days, remote-work.md]

  - name: a table in a Word file
    input: How many days of annual leave do I get with six full years of service?
    expect:
      contains: ["26", leave-policy.docx]
