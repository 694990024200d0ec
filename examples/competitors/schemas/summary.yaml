type: object
required: [takeaways]
properties:
  takeaways: {type: array, minItems: 1, items: {type: string}}
  labels:
    type: object
    description: >-
      Unless you write in English, the reports' headings in your language. Give each under its English form:
      Competitor comparison; Sites analysed; The claims are the sites' own; Competitor; Positioning; Audience; Features;
      Pricing; Left out; Takeaways; Evidence; Claim; Quotation; Gap.
    additionalProperties: {type: string}
