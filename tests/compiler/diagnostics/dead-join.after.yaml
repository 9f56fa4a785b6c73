flow: f
agent: [{name: a}, {name: b}]
route:
  - {from: [a, b], to: b, condition: input == "x"}
