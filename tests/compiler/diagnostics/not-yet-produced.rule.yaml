flow: f
tool:
  - {name: payment.refund, allow: args.amount <= calls.order.query.data.amount}
agent: {name: a, tools: [payment.refund]}
