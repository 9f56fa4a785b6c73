flow: parallel
start: [small, large]
step:
  - {name: small, tool: payment.refund, args: {order_id: A, amount: 199}}
  - {name: large, tool: payment.refund, args: {order_id: B, amount: 899}}
  - {name: both, tool: echo, args: {value: "{{ small.result.refund_id }} {{ large.result.refund_id }}"}}
route:
  - {from: [small, large], to: both}
