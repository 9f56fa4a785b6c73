flow: desk
memory: {keep: args.key == "language"}
tool:
  - {name: payment.refund, allow: args.amount <= calls.order.query.data.amount}
agent:
  - {name: clerk, system: clerk, tools: [order.query, payment.refund, memory.propose]}
