flow: f
agent:
  - {name: a, output: {s: [ok, bad]}}
  - {name: b}
route:
  - {from: a, to: b, condition: a.result.s != "ok"}
  - {from: a, to: end, condition: a.result.s == "bad"}
  - {from: a, to: b, condition: a.result.s == "ok"}
  - {from: a, to: end}
