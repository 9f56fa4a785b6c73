flow: f
tool:
  - {name: payment.refund, cache: 3s}
  - {name: order.query, once_per: [order_id]}
agent: {name: a, concurrency: 2}
fallback:
  - {when: agent_error, action: notify.human}
  - {when: limit, action: fail}
