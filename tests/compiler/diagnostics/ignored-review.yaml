flow: f
start: chair
review: {name: chair, ask: "May it be paid?"}
agent: {name: cashier, tools: [payment.refund]}
route: {from: chair, to: cashier}
