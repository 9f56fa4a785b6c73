flow: once
tool:
  - {name: payment.refund, once_per: [order_id]}
agent:
  - {name: clerk, system: clerk, tools: [payment.refund]}
