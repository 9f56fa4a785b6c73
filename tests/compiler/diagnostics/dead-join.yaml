flow: f
agent: [{name: a}, {name: b}, {name: c}]
route:
  - {from: a, to: b}
  - {from: [a, b], to: c}
