flow: items
input: {orders: "string[]"}
tool:
  - {name: payment.refund, allow: args.amount <= calls.order.query.data.amount}
agent:
  - {name: clerk, system: "clerk for {{ item }}", for_each: input.orders, tools: [order.query, payment.refund]}
