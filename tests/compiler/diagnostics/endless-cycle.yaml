flow: f
agent: [{name: a}, {name: b}]
route:
  - {from: a, to: b}
  - {from: b, to: a}
