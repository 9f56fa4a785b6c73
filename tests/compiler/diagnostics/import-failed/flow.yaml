flow: f
agent: {name: a, tools: [order.query]}
