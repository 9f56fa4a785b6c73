flow: f
start: chair
review: {name: chair, ask: "May it be paid?", timeout: 1h}
agent: {name: cashier, tools: [payment.refund]}
route:
  - {from: chair, to: end, condition: chair.result.decision == "timeout"}
  - {from: chair, to: cashier}
