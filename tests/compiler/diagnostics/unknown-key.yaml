flow: f
agent:
  - name: a
    prompt: Be kind.
    tols: [order.query]
    colour: red
  - {name: b, system: Be kind, always}
routes:
  - {form: a, to: b}
limits: {max_step: 3}
