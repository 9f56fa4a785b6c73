flow: f
step:
  - {name: a, tool: payment.refund, args: {order_id: A, amount: "EUR {{ input }}"}}
