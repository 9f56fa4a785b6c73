flow: f
tool:
  - {name: payment.refnud, approval: false}
agent:
  - {name: a, tools: [order.querry, "stock.*", payment.refnud]}
route: {from: a, to: end, condition: calls.payment.refun.success}
