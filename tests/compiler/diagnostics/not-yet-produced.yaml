flow: f
start: [a, b]
agent:
  - {name: a, system: "See {{ b.result }}"}
  - {name: b}
  - {name: c, tools: [order.query]}
route:
  - {from: a, to: c, condition: c.result.ok or calls.order.query.success}
