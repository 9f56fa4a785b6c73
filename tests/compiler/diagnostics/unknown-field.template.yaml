flow: f
input: {order_id: string}
agent:
  - name: a
    system: >
      A long prompt that is folded
      over lines, about {{ input.orderid }}.
