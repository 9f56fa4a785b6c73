flow: f
agent: [{name: a}, {name: c}, {name: b}]
route:
  - {from: b, to: c}
