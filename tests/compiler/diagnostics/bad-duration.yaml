flow: f
tool:
  - {name: order.query, timeout: 10 seconds, cache: -1s}
agent: {name: a}
