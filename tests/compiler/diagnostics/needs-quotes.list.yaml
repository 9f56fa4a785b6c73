flow: f
agent: {name: a}
route:
  - {from: a, to: end, condition: a.result.s in ["ok", "bad"]}
