flow: outer
step:
  - {name: first, tool: payment.refund, args: {order_id: A, amount: 199}}
  - {name: nested, flow: inner.yaml, args: {order_id: B}}
  - {name: last, tool: payment.refund, args: {order_id: "{{ nested.result.refund_id }}", amount: 20}}
route:
  - {from: first, to: nested}
  - {from: nested, to: last}
