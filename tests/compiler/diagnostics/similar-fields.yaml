flow: f
agent: [{name: a}, {name: b}]
route:
  - {from: a, to: b, condition: a.result.status == "x"}
  - {from: a, to: end, condition: a.result.stauts == "y"}
