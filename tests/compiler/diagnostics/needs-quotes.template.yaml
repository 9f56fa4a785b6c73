flow: f
step:
  - name: s
    tool: order.query
    args:
      order_id: {{ input }}
