flow: fallback
tool:
  - {name: payment.refund, allow: args.amount <= calls.order.query.data.amount}
agent:
  - {name: clerk, system: clerk, tools: [order.query, payment.refund]}
fallback:
  - {when: agent_error, action: notify.human}
