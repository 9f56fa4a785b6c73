flow: f
tool:
  - {name: pay@1, python: "tools.py:refund", once_per: [order_id]}
  - {name: pay@2, python: "tools.py:refund"}
agent: {name: a, tools: [pay]}
