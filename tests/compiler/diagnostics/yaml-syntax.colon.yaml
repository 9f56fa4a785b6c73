flow: f
agent:
  - name: a
    system：你好
    tools: [order.query]
