# Serve the sample sites first, as the README says.
cases:
  - name: three sites are compared
    input: {}
    expect:
      contains: [Ledgerleaf, Billfinch, Tallyport, freelancers, $9, $29]
      calls: [web.fetch, shell.run_script, data.write]
      expr:
        - "'Sites analysed: 3 / 3' in artifacts['comparison.md']"
        - "'payroll' not in output.sites[1].site.features | string | lower"
        - "'## Takeaways' in artifacts['slides.md']"

  - name: a dead site is named in the report
    input: {sites: [ledgerleaf/, closed-down/]}
    expect:
      expr:
        - "'Sites analysed: 1 / 2' in artifacts['comparison.md']"
        - "'closed-down/. Could not be read' in artifacts['comparison.md']"

  - name: with no site alive the run fails
    input: {sites: [closed-down/]}
    expect:
      state: failed
      expr: ["'No site could be analysed' in error.message"]
