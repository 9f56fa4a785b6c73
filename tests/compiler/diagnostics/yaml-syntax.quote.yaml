flow: f
agent:
  - name: a
    system: "Be kind.
    tools: [order.query]
