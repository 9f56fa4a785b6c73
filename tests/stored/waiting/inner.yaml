flow: inner
input: {order_id: string}
step:
  - {name: look, tool: order.query, args: {order_id: "{{ input.order_id }}"}}
  - {name: postage, tool: payment.refund, args: {order_id: C, amount: 5}}
  - {name: pay, tool: payment.refund, args: {order_id: "{{ input.order_id }}", amount: "{{ look.result.amount }}"}}
route:
  - {from: look, to: postage}
  - {from: postage, to: pay}
