flow: f
agent:
  - {name: a, tools: [order.query, order.query]}
step:
  - {name: a, tool: order.query}
